#!/usr/bin/env bash
# One solve on 16 GPUs. Size it first, on any machine:
#   lqcd-solve --gauge conf.lime --kappa 0.1394265 --backend gpu --grid 1x2x2x4 --dry-run
#SBATCH --job-name=lqcd-solve
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=00:20:00
# Per node, not per task: CUDA IPC needs the ranks of a node to see each other's GPUs.
#SBATCH --gpus-per-node=4
set -eu

# Load your site's MPI first. The environment needs lqcd[cuda13,mpi], with mpi4py built against that MPI.
source "${LQCD_VENV:?set it to the environment in which lqcd is installed}/bin/activate"

# Some versions of srun do not inherit --cpus-per-task, and would pin each rank to one core.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  lqcd-solve --gauge "${1:?give the gauge file}" --kappa 0.1394265 --csw 1.69 --mu 0.00072 \
  --backend gpu --grid 1x2x2x4 --record history --json > "solve-$SLURM_JOB_ID.json"
