# mypy: disable-error-code="no-untyped-def"
"""Triton kernels for the elementwise operations of a DiT block. `fused_operations.py` launches them.

Activations are contiguous [B, N, width], and arithmetic is in float32. A backward kernel writes the partial sums of
each program instead of using atomics, so its result is deterministic, and regenerates the dropout mask from `seed`.
Triton specializes on parameter annotations, so only the compile-time constants have them.
"""

import triton
import triton.language as tl

DROPOUT_LEVELS = tl.constexpr(65536)
PHILOX_ROUNDS = tl.constexpr(7)  # the minimum that passes BigCrush (Salmon et al., 2011)
RUNTIME_VALUES = ["length", "batch_size", "row_count", "seed", "threshold"]


@triton.jit
def _apply_dropout(values, row, seed, threshold, BLOCK: tl.constexpr):
    """Zero each value with probability `threshold / DROPOUT_LEVELS`. One Philox call yields eight 16-bit samples."""
    if threshold > 0:
        counters = (row * (BLOCK // 8)).to(tl.int32) + tl.arange(0, BLOCK // 8)
        first, second, third, fourth = tl.randint4x(seed, counters, PHILOX_ROUNDS)
        words = tl.join(tl.join(first, second), tl.join(third, fourth))
        samples = tl.reshape(tl.join(words & 0xFFFF, (words >> 16) & 0xFFFF), [BLOCK]).to(tl.int32)
        values = tl.where(samples >= threshold, values * (DROPOUT_LEVELS / (DROPOUT_LEVELS - threshold)), 0.0)
    return values


@triton.jit
def _load_row(pointer, offset, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    return tl.load(pointer + offset + columns, columns < WIDTH, 0.0).to(tl.float32)


@triton.jit
def _store_row(pointer, offset, values, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    tl.store(pointer + offset + columns, values, columns < WIDTH)


@triton.jit(do_not_specialize=RUNTIME_VALUES)
def compute_residual(
    hidden_input,
    branch,
    gate,
    scale,
    shift,
    hidden_output,
    modulated,
    statistics,
    modulation_stride,
    length,
    seed,
    threshold,
    EPSILON: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """One row per program. Adds the gated `branch` if it is given, then normalizes if `scale` is given."""
    row = tl.program_id(0).to(tl.int64)
    modulation_offset = (tl.program_id(0) // length) * modulation_stride
    hidden = _load_row(hidden_input, row * WIDTH, WIDTH, BLOCK)
    if branch is not None:
        update = _apply_dropout(_load_row(branch, row * WIDTH, WIDTH, BLOCK), row, seed, threshold, BLOCK)
        hidden += _load_row(gate, modulation_offset, WIDTH, BLOCK) * update
        _store_row(hidden_output, row * WIDTH, hidden, WIDTH, BLOCK)
    if scale is not None:
        mean = tl.sum(hidden) / WIDTH
        centered = tl.where(tl.arange(0, BLOCK) < WIDTH, hidden - mean, 0.0)
        inverse_deviation = tl.rsqrt(tl.sum(centered * centered) / WIDTH + EPSILON)
        tl.store(statistics + 2 * row, mean)
        tl.store(statistics + 2 * row + 1, inverse_deviation)
        output = centered * inverse_deviation * (1 + _load_row(scale, modulation_offset, WIDTH, BLOCK))
        _store_row(modulated, row * WIDTH, output + _load_row(shift, modulation_offset, WIDTH, BLOCK), WIDTH, BLOCK)


@triton.jit(do_not_specialize=RUNTIME_VALUES)
def compute_residual_gradients(
    output_gradient,
    modulated_gradient,
    hidden_output,
    branch,
    gate,
    scale,
    statistics,
    input_gradient,
    branch_gradient,
    partial_sums,
    modulation_stride,
    length,
    seed,
    threshold,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`ROWS` rows of one sequence per program. `partial_sums` [B, programs, 2 or 3, width] contains the gradients of
    `scale` and `shift` if there is a norm, then that of `gate` if there is a branch, then that of the branch's bias if
    there is no norm."""
    sequence = tl.program_id(1)
    start = tl.program_id(0) * ROWS
    if scale is not None:
        gain = 1 + _load_row(scale, sequence * modulation_stride, WIDTH, BLOCK)
    if branch is not None:
        gates = _load_row(gate, sequence * modulation_stride, WIDTH, BLOCK)
    scale_sum = tl.zeros([BLOCK], tl.float32)
    shift_sum = tl.zeros([BLOCK], tl.float32)
    gate_sum = tl.zeros([BLOCK], tl.float32)
    bias_sum = tl.zeros([BLOCK], tl.float32)
    for position in range(start, tl.minimum(start + ROWS, length)):
        row = sequence.to(tl.int64) * length + position
        gradient = _load_row(output_gradient, row * WIDTH, WIDTH, BLOCK)
        if branch is not None:
            update = _load_row(branch, row * WIDTH, WIDTH, BLOCK)
        if scale is not None:
            upstream = _load_row(modulated_gradient, row * WIDTH, WIDTH, BLOCK)
            centered = _load_row(hidden_output, row * WIDTH, WIDTH, BLOCK) - tl.load(statistics + 2 * row)
            inverse_deviation = tl.load(statistics + 2 * row + 1)
            normalized = centered * inverse_deviation
            scale_sum += upstream * normalized
            shift_sum += upstream
            upstream *= gain
            projection = (tl.sum(upstream) + normalized * tl.sum(upstream * normalized)) / WIDTH
            gradient += (upstream - projection) * inverse_deviation
            _store_row(input_gradient, row * WIDTH, gradient, WIDTH, BLOCK)
        if branch is not None:
            gradient = _apply_dropout(gradient, row, seed, threshold, BLOCK)
            gate_sum += gradient * update
            bias_sum += gradient * gates
            _store_row(branch_gradient, row * WIDTH, gradient * gates, WIDTH, BLOCK)
    program = (sequence * tl.num_programs(0) + tl.program_id(0)).to(tl.int64)
    if scale is None:
        _store_row(partial_sums, 2 * program * WIDTH, gate_sum, WIDTH, BLOCK)
        _store_row(partial_sums, (2 * program + 1) * WIDTH, bias_sum, WIDTH, BLOCK)
    else:
        offset = program * (2 if branch is None else 3) * WIDTH
        _store_row(partial_sums, offset, scale_sum, WIDTH, BLOCK)
        _store_row(partial_sums, offset + WIDTH, shift_sum, WIDTH, BLOCK)
        if branch is not None:
            _store_row(partial_sums, offset + 2 * WIDTH, gate_sum, WIDTH, BLOCK)


@triton.jit
def _swap_pairs(values, BLOCK: tl.constexpr):
    even, odd = tl.split(tl.reshape(values, [BLOCK // 2, 2]))
    return tl.reshape(tl.join(odd, even), [BLOCK])


@triton.jit(do_not_specialize=RUNTIME_VALUES)
def compute_rotary(
    projected,
    cosines,
    sines,
    query,
    key,
    value,
    partial_sums,
    batch_size,
    length,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """One position of `ROWS` sequences per program, which reads that position's `cosines` and `sines` once.

    Splits `projected` [B, N, 3 x width] into `query`, `key` and `value`. Given `partial_sums` [programs, 3 x width] for
    the bias, it is the backward pass: it applies the inverse rotation to those three and writes `projected`.
    """
    position = tl.program_id(0)
    start = tl.program_id(1) * ROWS
    cosine = _load_row(cosines, position * WIDTH, WIDTH, BLOCK)
    sine = _load_row(sines, position * WIDTH, WIDTH, BLOCK)
    query_sum = tl.zeros([BLOCK], tl.float32)
    key_sum = tl.zeros([BLOCK], tl.float32)
    value_sum = tl.zeros([BLOCK], tl.float32)
    for sequence in range(start, tl.minimum(start + ROWS, batch_size)):
        offset = (sequence * length.to(tl.int64) + position) * WIDTH
        if partial_sums is None:
            queries = _load_row(projected, 3 * offset, WIDTH, BLOCK)
            keys = _load_row(projected, 3 * offset + WIDTH, WIDTH, BLOCK)
            values = _load_row(projected, 3 * offset + 2 * WIDTH, WIDTH, BLOCK)
            _store_row(query, offset, queries * cosine + _swap_pairs(queries, BLOCK) * sine, WIDTH, BLOCK)
            _store_row(key, offset, keys * cosine + _swap_pairs(keys, BLOCK) * sine, WIDTH, BLOCK)
            _store_row(value, offset, values, WIDTH, BLOCK)
        else:
            queries = _load_row(query, offset, WIDTH, BLOCK)
            keys = _load_row(key, offset, WIDTH, BLOCK)
            values = _load_row(value, offset, WIDTH, BLOCK)
            queries = queries * cosine - _swap_pairs(queries, BLOCK) * sine
            keys = keys * cosine - _swap_pairs(keys, BLOCK) * sine
            _store_row(projected, 3 * offset, queries, WIDTH, BLOCK)
            _store_row(projected, 3 * offset + WIDTH, keys, WIDTH, BLOCK)
            _store_row(projected, 3 * offset + 2 * WIDTH, values, WIDTH, BLOCK)
            query_sum += queries
            key_sum += keys
            value_sum += values
    if partial_sums is not None:
        sum_offset = (tl.program_id(1) * length.to(tl.int64) + position) * 3 * WIDTH
        _store_row(partial_sums, sum_offset, query_sum, WIDTH, BLOCK)
        _store_row(partial_sums, sum_offset + WIDTH, key_sum, WIDTH, BLOCK)
        _store_row(partial_sums, sum_offset + 2 * WIDTH, value_sum, WIDTH, BLOCK)


@triton.jit
def _compute_normal_distribution(values, USE_TANH: tl.constexpr):
    """The cumulative distribution function by which GELU multiplies `values`, and its derivative."""
    squares = values * values
    if USE_TANH:
        cumulative = tl.sigmoid(values * (1.5957691216 + 0.0713548163 * squares))  # (1 + tanh(x)) / 2 = sigmoid(2x)
        density = cumulative * (1 - cumulative) * (1.5957691216 + 0.2140644489 * squares)
    else:
        cumulative = 0.5 + 0.5 * tl.erf(values * 0.7071067812)
        density = 0.3989422804 * tl.exp(-0.5 * squares)
    return cumulative, density


@triton.jit(do_not_specialize=RUNTIME_VALUES)
def compute_gelu(inputs, outputs, seed, threshold, USE_TANH: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """One row per program: GELU, then dropout."""
    row = tl.program_id(0).to(tl.int64)
    values = _load_row(inputs, row * WIDTH, WIDTH, BLOCK)
    cumulative, _ = _compute_normal_distribution(values, USE_TANH)
    _store_row(outputs, row * WIDTH, _apply_dropout(values * cumulative, row, seed, threshold, BLOCK), WIDTH, BLOCK)


@triton.jit(do_not_specialize=RUNTIME_VALUES)
def compute_gelu_gradients(
    output_gradient,
    inputs,
    input_gradient,
    partial_sums,
    row_count,
    seed,
    threshold,
    USE_TANH: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`ROWS` rows per program. `partial_sums` [programs, width] contains the gradient of the bias."""
    program = tl.program_id(0).to(tl.int64)
    bias_sum = tl.zeros([BLOCK], tl.float32)
    for index in range(tl.minimum(ROWS, row_count - tl.program_id(0) * ROWS)):
        row = program * ROWS + index
        values = _load_row(inputs, row * WIDTH, WIDTH, BLOCK)
        gradient = _apply_dropout(_load_row(output_gradient, row * WIDTH, WIDTH, BLOCK), row, seed, threshold, BLOCK)
        cumulative, density = _compute_normal_distribution(values, USE_TANH)
        gradient *= cumulative + values * density
        bias_sum += gradient
        _store_row(input_gradient, row * WIDTH, gradient, WIDTH, BLOCK)
    _store_row(partial_sums, program * WIDTH, bias_sum, WIDTH, BLOCK)
