"""Times steps of OpenMM's OpenCL platform on a box of water, in the benchmark's line format."""

import time
from pathlib import Path

import openmm
from openmm import app, unit

STEPS = 5
SAMPLES = 5


def energy(context: openmm.Context) -> float:
    state = context.getState(getEnergy=True)
    return float(state.getPotentialEnergy().value_in_unit(unit.kilojoule_per_mole))


def main() -> None:
    water = app.PDBFile(str(Path(app.__file__).parent / "data" / "tip3p.pdb"))
    system = app.ForceField("tip3p.xml").createSystem(
        water.topology, nonbondedMethod=app.PME, nonbondedCutoff=0.9 * unit.nanometer
    )
    context, reference = (
        openmm.Context(
            system, openmm.VerletIntegrator(0.001), openmm.Platform.getPlatformByName(name)
        )
        for name in ("OpenCL", "Reference")
    )
    context.setPositions(water.positions)
    samples = []
    # The first round builds the kernels.
    for _ in range(1 + SAMPLES):
        start = time.perf_counter()
        context.getIntegrator().step(STEPS)
        positions = context.getState(getPositions=True).getPositions()
        samples.append((time.perf_counter() - start) * 1e6 / STEPS)
    reference.setPositions(positions)
    if abs(energy(context) / energy(reference) - 1) < 1e-4:
        print("time", "openmm_step", 0, "", "", 0, *samples[1:], sep="\t")
    else:
        print("failure", "openmm_step", "the energy is not the Reference platform's", sep="\t")


if __name__ == "__main__":
    main()
