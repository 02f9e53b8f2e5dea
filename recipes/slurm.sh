#!/bin/bash
# Trains on 4 nodes of 4 GPUs until the run is finished, however many jobs of the queue that takes.
#   sbatch recipes/slurm.sh tl-warmstart cerra-base.ckpt recipes/aemet-iberia.yaml
# Any training command may follow the script's name. Runs go to runs/<job id>, which all nodes must see.
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Ten minutes before the end, the ranks save at a common step and exit.
#SBATCH --signal=USR1@600
set -euo pipefail

output=runs/$SLURM_JOB_ID
# A requeued job has the same id. Any of its stages leads to the latest.
for record in "$output"/*/run.json; do
  if [ -e "$record" ]; then
    set -- "$(dirname "$(command -v "$1")")/tl-train" --resume "$(dirname "$record")"
    break
  fi
done

result=$(srun --mpi=pmix --kill-on-bad-exit "$@" "output=$output" --json)
echo "$result"
if [[ $result == *'"finished": false'* ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
