#!/usr/bin/env bash
# Usage: lammps.sh LAUNCHER...
# A molten salt with long-range forces, at constant pressure. Prints its thermodynamic state.
set -euo pipefail
cat >salt.in <<'END'
units lj
atom_style charge
lattice sc 0.7
region box block 0 8 0 8 0 8
create_box 2 box
create_atoms 1 box
variable is_anion atom "round((x+y+z)/xlat)%2"
group anions variable is_anion
set group anions type 2
set type 1 charge 1.0
set type 2 charge -1.0
mass * 1.0
velocity all create 1.2 4711 loop geom
pair_style lj/cut/coul/long 2.5
pair_coeff * * 1.0 1.0
kspace_style pppm 1e-4
neigh_modify every 1 delay 0 check yes
fix pressure all npt temp 1.2 1.2 0.5 iso 1.0 1.0 5.0
thermo_style custom step temp pe press vol
thermo_modify format float %.7g
thermo 50
run 300
END
"$@" lmp -in salt.in -screen none
sed -n '/^ *Step/,/^Loop/{/^Loop/!p}' log.lammps
