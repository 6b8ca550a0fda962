#!/usr/bin/env bash
# Usage: espresso.sh LAUNCHER...
# Quantum ESPRESSO's ground state of silicon, with one atom displaced. Prints its energies, force and pressure.
set -euo pipefail
zcat /usr/share/doc/quantum-espresso/examples/EPW/sic/pp/Si.pz-vbc.UPF.gz >Si.UPF
cat >silicon.in <<'END'
&control
  pseudo_dir = '.', outdir = '.', disk_io = 'none', tprnfor = .true., tstress = .true.
/
&system
  ibrav = 2, celldm(1) = 10.26, nat = 2, ntyp = 1, ecutwfc = 24
/
&electrons
  startingwfc = 'atomic', conv_thr = 1e-10
/
ATOMIC_SPECIES
Si 28.086 Si.UPF
ATOMIC_POSITIONS alat
Si 0.00 0.00 0.00
Si 0.26 0.25 0.25
K_POINTS automatic
4 4 4 1 1 1
END
"$@" pw.x -in silicon.in >silicon.out
grep -E '^!|highest occupied|Total force|P=' silicon.out
