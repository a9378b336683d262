"""Creates a tabular run's state, and compares and updates it when the run is resumed."""

from pathlib import Path

from mltune.core.formatting import format_key_path, format_list
from mltune.migrations.manifest import MANIFEST_KEY
from mltune.run.directory import PARTITIONS_FILE
from mltune.run.resuming import find_differing_keys
from mltune.storage.files import get_relative_path
from mltune.storage.journal import Journal
from mltune.storage.ledger import Ledger
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.run.state import TableState
from mltune.tabular.spec.plan import TablePlan, get_identity_keys
from mltune.tabular.spec.sections import TableSpec, parse_spec
from mltune.tuning.options import SearchOptions

CONCURRENCY_KEYS = ("cores", "parallel", "wait")


def create_state(plan: TablePlan, journal: Journal) -> TableState:
    dataset = plan.dataset
    rows = ScoringRows.from_validation(dataset)
    has_test_file = isinstance(plan.spec.split.test, str)
    arrays = {
        "development": {"units": dataset.groups if has_test_file else None},
        "validation": {
            "truth": rows.y_true,
            "weights": rows.weights,
            "units": rows.groups,
            "timed": rows.is_time_split,
            "hashes": rows.hashes,
            "scales": rows.scales,
            "contents": dataset.row_hashes[dataset.validation_rows],
        },
        MANIFEST_KEY: vars(plan.manifest),
    }
    state = TableState(
        identity=plan.identity,
        command=plan.command,
        table=dataset.summary,
        spec=plan.spec.to_dict(),
    )
    return state.save(journal, arrays)


def update_spec(
    state: TableState, spec: TableSpec, run_directory: Path, ledger: Ledger, keep_limits: bool
) -> TableState:
    """Returns `state` with the paths and limits of `spec`, which may differ between commands.

    The concurrency keys keep their initial values, so that the search replays on any machine.
    """
    fixed_keys = {key: state.spec["search"].get(key) for key in CONCURRENCY_KEYS}
    if keep_limits:
        fixed_keys |= state.limits
    search: SearchOptions = spec.search.model_copy(update=fixed_keys)
    follows = PARTITIONS_FILE if state.table.follows else None
    split = spec.split.model_copy(update={"follows": follows})
    paths = {"path": spec.data.path, "test": spec.split.test, "ledger": str(ledger.path)}
    relative_paths = {
        key: get_relative_path(path, run_directory)
        for key, path in paths.items()
        if isinstance(path, str)
    }
    stored_spec = spec.model_copy(update={"search": search, "split": split}).to_dict()
    return state.model_copy(update={"spec": stored_spec, "paths": relative_paths})


def describe_difference(state: TableState, plan: TablePlan) -> str | None:
    """Returns why `state` is not the run of `plan`, or None if it is."""
    if state.identity == plan.identity:
        return None
    old_keys = get_identity_keys(parse_spec(state.spec))
    paths = list(find_differing_keys(old_keys, get_identity_keys(plan.spec)))
    # Other defaults follow from the data, so only these sections explain a change in it.
    is_explained = any(path[0] in ("data", "split") for path in paths)
    if state.table.data_hash != plan.dataset.summary.data_hash and not is_explained:
        return "the data is not the same"
    subject = format_list(map(format_key_path, paths)) or "the order of its ranges"
    return f"the spec differs in {subject}"
