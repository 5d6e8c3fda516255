import copy
import math
from unittest import mock

import pytest
import torch
from support import create_random_model

from f5_lightning.training import optimizer as optimizer_module
from f5_lightning.training.optimizer import HybridOptimizer
from f5_lightning.training.recipe import Recipe


def set_random_gradients(model, seed):
    torch.manual_seed(seed)
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)


def create_optimizer(model, name, **options):
    optimizer = HybridOptimizer(model, Recipe(optimizer=name), **options)
    for group in optimizer.param_groups:
        group["lr"] = 0.01
    return optimizer


def test_adamw_matches_torchs():
    actual_model = create_random_model()
    reference_model = create_random_model()
    for model, optimizer in [
        (actual_model, create_optimizer(actual_model, "adamw")),
        (reference_model, torch.optim.AdamW(reference_model.parameters(), 0.01)),
    ]:
        for seed in range(3):
            set_random_gradients(model, seed)
            optimizer.step()
    torch.testing.assert_close(actual_model.state_dict(), reference_model.state_dict())


def test_muon_matches_torch_with_separate_query_key_and_value():
    model = create_random_model()
    block = model.flow.dit.blocks[1]
    optimizer = create_optimizer(model, "muon")

    def list_matrices(transform):
        return [
            *transform(block.attention.query_key_value.weight).chunk(3),
            transform(block.expand.weight),
            transform(block.contract.weight),
        ]

    start, reference_matrices = (list_matrices(lambda weight: weight.detach().clone()) for _ in range(2))
    # torch scales by 0.2 instead of 0.4, and its learning rate also multiplies the weight decay.
    reference = torch.optim.Muon(reference_matrices, lr=0.02, weight_decay=0.005, adjust_lr_fn="match_rms_adamw")
    for seed in range(3):
        set_random_gradients(model, seed)
        for matrix, gradient in zip(reference_matrices, list_matrices(lambda weight: weight.grad.clone()), strict=True):
            matrix.grad = gradient
        optimizer.step()
        reference.step()
    for before, expected, actual in zip(start, reference_matrices, list_matrices(torch.detach), strict=True):
        assert (actual - expected).norm() / (expected - before).norm() < 0.05  # torch's Muon uses bfloat16


def run_muon_steps(**options):
    model = create_random_model()
    optimizer = create_optimizer(model, "muon", **options)
    for seed in range(2):
        set_random_gradients(model, seed)
        optimizer.step()
    return model.state_dict()


def run_muon_rank(rank, world_size, directory):
    torch.set_num_threads(1)
    store = torch.distributed.FileStore(str(directory / "store"), world_size)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=world_size)
    with mock.patch.object(
        optimizer_module, "orthogonalize_matrices", wraps=optimizer_module.orthogonalize_matrices
    ) as orthogonalize:
        weights = run_muon_steps(is_distributed=True)
    # A tall matrix is passed again, transposed.
    matrix_count = sum(len(call.args[0]) for call in orthogonalize.mock_calls if call.args[0].is_contiguous())
    torch.save((weights, matrix_count), directory / f"{rank}.pt")


def test_ranks_divide_muons_orthogonalization_and_reach_the_weights_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.start_processes(run_muon_rank, (3, tmp_path), nprocs=3, start_method="fork")
    weights, matrix_counts = zip(*(torch.load(tmp_path / f"{rank}.pt") for rank in range(3)), strict=True)
    torch.testing.assert_close(weights[1:], weights[:-1], rtol=0, atol=0)
    torch.testing.assert_close(weights[0], run_muon_steps())
    groups = optimizer_module.group_hidden_matrices(create_random_model())
    total_count = 2 * sum(weight.numel() // math.prod(shape) for shape in groups for weight in groups[shape])
    assert sum(matrix_counts) == total_count
    assert max(matrix_counts) < total_count / 2


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_a_skipped_step_changes_neither_weights_nor_state(name):
    model = create_random_model()
    optimizer = create_optimizer(model, name)
    set_random_gradients(model, 0)
    optimizer.step()
    before = copy.deepcopy((model.state_dict(), optimizer.state_dict()["state"]))
    for parameter in model.parameters():
        parameter.grad.fill_(torch.nan)
    optimizer.skip = torch.tensor(True)
    optimizer.step()
    torch.testing.assert_close((model.state_dict(), optimizer.state_dict()["state"]), before, rtol=0, atol=0)


def test_the_papers_schedule():
    factors = [Recipe().compute_schedule_factor(step, 600_000) for step in (0, 9999, 20_000, 310_000, 600_000)]
    assert factors == pytest.approx([1 / 20_000, 0.5, 1, 0.5, 0])


def test_a_short_run_still_warms_up_and_decays():
    assert [Recipe().compute_schedule_factor(step, 500) for step in (24, 50, 275)] == pytest.approx([0.5, 1, 0.5])
    by_time = [
        Recipe(decay_start=0.5).compute_schedule_factor(30, None, time_fraction)
        for time_fraction in (0.05, 0.3, 0.75, 1.2)
    ]
    assert by_time == pytest.approx([0.5, 1, 0.5, 0])


def test_the_papers_ema_decay():
    decays = [1 - Recipe().compute_ema_weight(step) for step in (0, 100, 105, 1100, 10**7)]
    assert decays == pytest.approx([0, 0, 1, 1 - 1001 ** (-2 / 3), 0.9999])
