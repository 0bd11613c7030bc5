"""The context metrics and the purity family, each declared once. Help and labels derive from this."""

from trackassess.core.definitions import MetricDefinition

NO_ROWS = "there are no truth rows that count"
NO_MATCH = "no track associates with a truth"
TOO_SHORT = "no truth has enough successive rows"

# fmt: off
CONTEXT_DEFINITIONS = {value.name: value for value in (
    MetricDefinition("mobility", "Mobility", "nats", None, "context",
          "How hard a target is to predict: the entropy of where it is a step later (eq. 8 of the context paper). "
          "It depends on the unit of length, which is the metre, or the pixel for boxes.", TOO_SHORT),
    MetricDefinition("relative_mobility", "Relative mobility", "nats", None, "context",
          "Mobility less the entropy of the measurement noise, which has no unit. At 0, a target's prediction "
          "error over one step equals the measurement error.", TOO_SHORT),
    MetricDefinition("predictable", "Predictable", "fraction", None, "context",
          "The share of rows with no uncertainty in some direction, whose mobility is minus infinity. They "
          "are left out of the mean mobility.", TOO_SHORT),
    MetricDefinition("density", "Density", "per noise cell", None, "context",
          "How hard association is: the targets and false alarms around a target, in a volume of one sigma "
          "along each axis that the sensor measures (eq. 11 and 12 of the context paper).", NO_ROWS),
    MetricDefinition("predicted_density", "Density with prediction", "per cell", None, "context",
          "The density, in a volume that the prediction error widens (eq. 13 of the context paper).", NO_ROWS),
    MetricDefinition("neighbours", "Neighbours", "count", None, "context",
          "The other targets and false alarms inside a target's gate (eq. 14 of the context paper).", NO_ROWS),
    MetricDefinition("clutter_density", "Clutter density", "per noise cell", None, "context",
          "The part of the density that is false alarms.", "there are no detections and no clutter_rate"),
    MetricDefinition("detection_probability", "Detection probability", "fraction", None, "context",
          "The share of truth rows that the sensor detected.", "there are no detections"),
)}

PURITY_DEFINITIONS = {value.name: value for value in (
    MetricDefinition("rms_position_error", "RMS position error", "m", "lower", "purity",
          "The root mean square distance of associated track rows from their truth; for boxes, of the "
          "centres in pixels.", "no track associates with a truth that is not manoeuvring"),
    MetricDefinition("rms_velocity_error", "RMS velocity error", "m/s", "lower", "purity",
          "The root mean square difference of the velocities of associated track rows and their truth.",
          "no track and its truth both have a velocity"),
    MetricDefinition("class_error", "Class error", "fraction", "lower", "purity",
          "The share of associated track rows that do not give their truth's class.",
          "the tracks have no classes, or none is on a truth that has one"),
    MetricDefinition("correct_association", "Correct association", "fraction", "higher", "purity",
          "The chance that a track is updated from the target that it was following: by detection id where "
          "the detections' origins are known, else by continuity of identity.",
          "no truth is tracked for more than one row"),
    MetricDefinition("track_purity", "Track purity", "fraction", "higher", "purity",
          "The share of the true tracks' rows that are on the truth that the track follows longest.",
          NO_MATCH),
    MetricDefinition("track_fragmentation", "Fragmentation", "tracks per truth", "lower", "purity",
          "The tracks that associate with each truth that has any; 1 is the least.", NO_MATCH),
    MetricDefinition("track_life", "Track life", "s", "higher", "purity",
          "The mean time for which a true track is associated with the truth that it follows longest.",
          NO_MATCH),
    MetricDefinition("false_track_probability", "False track probability", "fraction", "lower", "purity",
          "False tracks, as a share of false and true tracks.", "there are no tracks that count"),
    MetricDefinition("target_detection_probability", "Target detection probability", "fraction", "higher", "purity",
          "The share of truths that some track associates with.", NO_ROWS),
)}
# fmt: on

CONTEXT_AND_PURITY_DEFINITIONS = CONTEXT_DEFINITIONS | PURITY_DEFINITIONS
