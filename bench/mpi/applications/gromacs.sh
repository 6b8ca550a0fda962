#!/usr/bin/env bash
# Usage: gromacs.sh LAUNCHER...
# A box of water with long-range forces, at constant temperature. Prints its energies.
set -euo pipefail
cat >water.mdp <<'END'
nsteps = 200
dt = 0.002
coulombtype = PME
rcoulomb = 0.8
rvdw = 0.8
tcoupl = nose-hoover
tc-grps = System
tau-t = 1.0
ref-t = 300
nstcalcenergy = 10
nstenergy = 20
gen-vel = yes
gen-seed = 4711
END
printf '%s\n' '#include "oplsaa.ff/forcefield.itp"' '#include "oplsaa.ff/spce.itp"' '[ system ]' water '[ molecules ]' >water.top
export GMX_MAXBACKUP=-1
gmx_d solvate -cs spc216 -box 2.6 -p water.top -o water.gro &>prepare.log
gmx_d grompp -f water.mdp -p water.top -c water.gro -o water.tpr &>>prepare.log
"$@" gmx_mpi_d -quiet mdrun -deffnm water -ntomp 1 -pin off -dlb no -notunepme -reprod
echo Potential Temperature | gmx_d energy -f water.edr -xvg none -o energies.xvg &>>prepare.log
cat energies.xvg
