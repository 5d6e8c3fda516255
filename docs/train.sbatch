#!/usr/bin/env bash
# From the checkout, with its environment active:
#   sbatch docs/train.sbatch model=f5_small data.train_manifest=train.tsv run_dir=runs/small
#SBATCH --job-name=f5
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --mem=192G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300

# Some versions of srun do not inherit --cpus-per-task from sbatch.
srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    python train.py trainer.num_nodes="$SLURM_NNODES" trainer.devices="$SLURM_NTASKS_PER_NODE" "$@" &
step=$!

# Five minutes before the time limit: have the tasks save and stop, then queue the job again.
# After a pre-emption SLURM sends SIGTERM, which also saves, and requeues the job itself.
# A stopped run has a status of 128 plus the signal's number. One that has failed is not requeued.
save_and_requeue() {
    kill -USR1 $step
    wait $step
    status=$?
    if ((status > 128)); then scontrol requeue "$SLURM_JOB_ID"; fi
    exit $status
}
trap save_and_requeue USR1
trap 'wait $step; exit' TERM
wait $step
