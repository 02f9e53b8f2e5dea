#!/bin/bash
# Trains on 4 nodes of 4 GPUs until the run is finished, however many jobs of the queue that takes.
#   sbatch recipes/slurm.sh tl-warmstart cerra-base.ckpt recipes/aemet-iberia.yaml
# Any training command may follow the script's name. Runs go to runs/, or to an output=FOLDER among its words, which
# all nodes must see. SLURM_MPI_TYPE names another plug-in than pmix, for a site's own MPI: see srun --mpi=list.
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

output=runs
for word in "$@"; do
  [[ $word != output=* ]] || output=${word#output=}
done

# A requeued job has the same id, which its runs have as a tag. Any of their stages leads to the latest.
for record in "$output"/*/run.json; do
  if grep -qs "\"SLURM_JOB_ID\": *\"$SLURM_JOB_ID\"" "$record"; then
    set -- "$(dirname "$(command -v "$1")")/tl-train" --resume "$(dirname "$record")"
    break
  fi
done

plugin=${SLURM_MPI_TYPE:-pmix}
# conda-forge's PMIx has no munge, which Slurm's would choose.
[[ $plugin != pmix* ]] || export PMIX_MCA_psec=${PMIX_MCA_psec:-native}
# Some versions of Slurm do not pass this on from sbatch to srun.
[ -z "${SLURM_CPUS_PER_TASK:-}" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK

status=0
result=$(srun "--mpi=$plugin" --kill-on-bad-exit "$@" "output=$output" --json) || status=$?
echo "$result"
if [ $status = 0 ] && [[ $result == *'"finished": false'* ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
