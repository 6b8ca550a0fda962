#!/usr/bin/env bash
# Usage: nwchem.sh LAUNCHER...
# The energy of a water molecule, by density functional theory and by perturbation theory. Prints both.
set -euo pipefail
cat >water.nw <<'END'
start water
geometry
  O 0.000  0.000 0.000
  H 0.000  0.760 0.590
  H 0.000 -0.760 0.590
end
basis
  * library 6-31g*
end
dft
  xc b3lyp
end
task dft energy
task mp2 energy
END
"$@" nwchem.openmpi water.nw >water.out
awk '/Total (DFT|MP2) energy/ { printf "%s %.8f\n", $2, $NF }' water.out
