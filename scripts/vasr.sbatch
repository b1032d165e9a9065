#!/bin/bash
# Runs one vasr command on all GPUs of all nodes of a Slurm job:
#     sbatch --nodes 2 --gpus-per-node 4 --cpus-per-task 32 scripts/vasr.sbatch train DATA --reasoner pong --out RUN
# Submit it from the environment that has vasr. A job that is requeued, or submitted again, resumes.
#SBATCH --job-name=vasr
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
set -euo pipefail

first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
# Some versions of srun do not inherit --cpus-per-task.
exec srun --cpus-per-task "${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit torchrun \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${SLURM_GPUS_ON_NODE:-1}" \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first:$((20000 + SLURM_JOB_ID % 10000))" \
    -m -- vasr "$@"
