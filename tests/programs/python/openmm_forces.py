"""Compares a platform of OpenMM with its Reference platform, on a box of water.

Usage: openmm_forces.py PLATFORM PRECISION METHOD STEPS
"""

import sys
from pathlib import Path

import numpy as np
import openmm
from numpy.typing import NDArray
from openmm import app, unit

TOLERANCE = 1e-5


def prepare(platform: str, properties: dict[str, str], method: str) -> openmm.Context:
    water = app.PDBFile(str(Path(app.__file__).parent / "data" / "tip3p.pdb"))
    system = app.ForceField("tip3p.xml").createSystem(
        water.topology,
        nonbondedMethod=getattr(app, method),
        nonbondedCutoff=0.9 * unit.nanometer,
        rigidWater=False,
    )
    context = openmm.Context(
        system,
        openmm.VerletIntegrator(0.0005),
        openmm.Platform.getPlatformByName(platform),
        properties,
    )
    # Both platforms get positions that single precision holds exactly.
    positions = water.getPositions(asNumpy=True).value_in_unit(unit.nanometer)
    context.setPositions(positions.astype(np.float32).astype(np.float64))
    return context


def evaluate(context: openmm.Context) -> tuple[float, NDArray[np.float64]]:
    state = context.getState(getEnergy=True, getForces=True)
    energy = state.getPotentialEnergy().value_in_unit_system(unit.md_unit_system)
    forces = state.getForces(asNumpy=True).value_in_unit_system(unit.md_unit_system)
    return energy, forces


def agree(context: openmm.Context, reference: openmm.Context) -> bool:
    energy, forces = evaluate(context)
    true_energy, true_forces = evaluate(reference)
    energy_error = abs(energy / true_energy - 1)
    # The median over the atoms, as OpenMM's own installation test takes it.
    force_error = np.median(
        np.linalg.norm(forces - true_forces, axis=1) / np.linalg.norm(true_forces, axis=1)
    )
    print(f"energy {energy:.3f} against {true_energy:.3f} kJ/mol: error {energy_error:.1e}")
    print(f"forces: error {force_error:.1e}")
    return bool(energy_error <= TOLERANCE and force_error <= TOLERANCE)


def main(platform: str, precision: str, method: str, steps: str) -> int:
    context = prepare(platform, {"Precision": precision}, method)
    reference = prepare("Reference", {}, method)
    if not agree(context, reference):
        return 1
    if int(steps) == 0:
        return 0
    context.getIntegrator().step(int(steps))
    print(f"after {steps} steps:")
    reference.setPositions(context.getState(getPositions=True).getPositions())
    return 0 if agree(context, reference) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
