"""`model.json` and `reference.npz` of formats 1 and 2. Current data keeps its values."""

from mltune.core.types import Json

_COMBINER_KEYS = {"sharpness": "inverse_temperature", "doubt": "smoothing"}
_MANIFEST_DEFAULTS = {"costs": None, "quantile": None, "own_metric_sign": None}
_MEMBER_DEFAULTS = {"steps": (), "fold": None}


def migrate_manifest(manifest: Json) -> Json:
    """Adds the keys that format 1 lacks, and `has_out_of_fold`: whether that file was written."""
    calibration = manifest["calibration"]
    updates = {
        "calibration": {_COMBINER_KEYS.get(key, key): calibration[key] for key in calibration},
        "members": [_MEMBER_DEFAULTS | member for member in manifest["members"]],
        "has_out_of_fold": manifest["format"] > 1,
    }
    return _MANIFEST_DEFAULTS | manifest | updates


def migrate_reference(reference: Json) -> Json:
    """Renames the profile's key `shares` to `fractions`."""
    if "shares" not in reference.get("profile", ()):
        return reference
    profile = dict(reference["profile"])
    profile["fractions"] = profile.pop("shares")
    return reference | {"profile": profile}


def migrate_feature(feature: Json) -> Json:
    """Adds `worded` to a schema's feature: format 1 had no text features."""
    return {"worded": False} | feature
