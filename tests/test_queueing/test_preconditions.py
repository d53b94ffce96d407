"""Each proof refuses a lattice that it does not cover."""

from dataclasses import replace

import numpy as np
import pytest
from mode_truth import REFERENCE
from truth import single_queue

import mdpkit as mk
from mdpkit.core.settings import Settings
from mdpkit.lattice.events import OUTSIDE, UNLIMITED, Events
from mdpkit.lattice.policies.lattice_policy import MaxPressure, RegionPolicy
from mdpkit.lattice.truncation.region import Region
from mdpkit.queueing.assessment.stability import is_stable_beyond_table
from mdpkit.queueing.bounds.relaxed_network import RelaxedNetwork
from mdpkit.queueing.model.load import refuse_overload
from mdpkit.queueing.model.preconditions import (
    ANY_NETWORK,
    APPROXIMATE_LP,
    BOUNDARY_COST,
    CAPPED_BOUND,
    DROPPING,
    OVERLOAD,
    RICH_NETWORK,
    Precondition,
)
from mdpkit.queueing.solve.boundary_cost import boundary_cost_for
from mdpkit.queueing.solve.uncapped import solve_uncapped

# An M/M/1 queue: option 0 idles, option 1 serves, and the arrivals are always on.
QUEUE = {
    "first": [0, 2],
    "needs": [OUTSIDE, 0],
    "servers": 1,
    "option": [1, 2],
    "rate": [1.0, 0.5],
    "source": [0, OUTSIDE],
    "dest": [OUTSIDE, 0],
    "holding": [1.0],
}
LEAKING = {
    "option": [1, 2, 2],
    "rate": [1.0, 0.5, 0.1],
    "source": [0, OUTSIDE, 0],
    "dest": [OUTSIDE, 0, OUTSIDE],
}
CHANGES = {
    Precondition.BOUNDED_RATES: {"parallel": [UNLIMITED, 1]},
    Precondition.RISING_COSTS: {"cost": [3.0, 0.0]},
    Precondition.FREE_IDLING: {"first": [0, 1], "needs": [0], "option": [0, 1]},
    Precondition.MOVES_BY_SERVICE: LEAKING,
    Precondition.SINGLE_SERVERS: {"crew": 2},
    Precondition.PATIENT_JOBS: LEAKING | {"parallel": [1, 1, UNLIMITED], "impatient": [0, 0, 1]},
    Precondition.LINEAR_COSTS: {"square": 1.0},
}
# A server keeps the jobs of a finite buffer, which a class that costs nothing feeds.
FED_FOR_FREE = mk.Network(
    classes={"stock": {"holding_cost": 0}, "parts": {"holding_cost": 1, "capacity": 2}},
    arrivals=[{"rate": 0.5, "to": "stock"}],
    activities=[
        {"server": "s", "class": "stock", "rate": 1, "to": "parts"},
        {"server": "t", "class": "parts", "rate": 1},
    ],
    servers={"t": {"preemptive": False}},
)
LACKING = {lacking: Events.of(**QUEUE | change) for lacking, change in CHANGES.items()} | {
    Precondition.NO_MODES: mk.Network(**REFERENCE["breakdowns"][0]).events,
    Precondition.FREE_CLASSES_APART: FED_FOR_FREE.events,
    Precondition.LOOSE_BUFFERS: FED_FOR_FREE.events,
}


def region_of(events):
    limits = np.minimum(events.capacity, 40).tolist()
    return Region.tight(limits, [0] * events.coordinates, 0, events.groups)


PROOFS = {
    DROPPING: lambda events: solve_uncapped(events, mk.Average(), Settings()),
    BOUNDARY_COST: lambda events: boundary_cost_for(events, region_of(events), 0.1, 1.0),
    APPROXIMATE_LP: RelaxedNetwork.of,
    CAPPED_BOUND: CAPPED_BOUND.check,
    OVERLOAD: lambda events: refuse_overload(events, ("s",)),
}


def test_the_plain_queue_is_the_declared_one_and_meets_every_precondition():
    events = Events.of(**QUEUE)
    assert all(map(np.array_equal, events, single_queue(0.5).events))
    assert all(condition.holds(events) for condition in Precondition)


@pytest.mark.parametrize("proof", PROOFS, ids=lambda proof: proof.name)
def test_a_proof_names_what_the_lattice_lacks(proof):
    assert set(ANY_NETWORK) <= set(proof.preconditions)
    for lacking in proof.preconditions:
        with pytest.raises(mk.ModelError, match=f"{proof.name} is proved only for {lacking.value}"):
            PROOFS[proof](LACKING[lacking])


def test_the_boundary_cost_is_for_networks_without_modes():
    assert not BOUNDARY_COST.covers(LACKING[Precondition.NO_MODES])


def test_a_job_that_lowers_the_cost_while_it_is_served_is_refused():
    assert Precondition.RISING_COSTS.holds(Events.of(**QUEUE, running=[0, -1.0]))
    assert not Precondition.RISING_COSTS.holds(Events.of(**QUEUE, running=[0, -1.1]))


@pytest.mark.parametrize("lacking", [None, *RICH_NETWORK])
def test_max_pressure_is_called_stable_only_where_that_is_proved(lacking):
    events = LACKING[lacking] if lacking else Events.of(**QUEUE)
    region = region_of(events)
    table = np.zeros((region.size, 1), np.int16)
    outside = replace(MaxPressure.by_cost(events), square=np.eye(events.coordinates))
    policy = RegionPolicy(events, region, table, outside, np.zeros(events.coordinates, bool))
    assert is_stable_beyond_table(policy, events) == (lacking is None)
