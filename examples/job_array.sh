#!/bin/bash
#SBATCH --array=1-4
#SBATCH --cpus-per-task=1
#SBATCH --time=4:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --open-mode=append

# Usage: sbatch job_array.sh study.yaml results/
shards=4  # not SLURM_ARRAY_TASK_COUNT, which changes when only some shards are submitted again
export HF_HUB_OFFLINE=1 OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK WORLDLAB_GRACE_SECONDS=50
# With exec, Slurm's signal reaches Worldlab, which then saves a checkpoint.
exec worldlab run "$1" --shard "$SLURM_ARRAY_TASK_ID/$shards" --out "$2"
