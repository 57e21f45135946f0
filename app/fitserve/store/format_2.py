"""Format 2: what a version's model.json holds. Users have such files, so nothing here may change.

No class of the running code is stored directly, and no field has a default. Format 3 uses most of these records as they
are. Adding a record to a union is safe, since older files do not use it.
"""

from typing import Any

from msgspec import Struct

ArrayName = str  # A key of weights.safetensors.


class Record(Struct, forbid_unknown_fields=True):
    pass


class Encoder(Record, tag_field="type"):
    name: str
    optional: bool


class NumberEncoder(Encoder, tag="number"):
    decimal: str | None


class OrdinalEncoder(Encoder, tag="ordinal"):
    levels: list[str]


class DateEncoder(Encoder, tag="date"):
    order: str | None


class VectorEncoder(Encoder, tag="vector"):
    length: int


class CategoryEncoder(Encoder, tag="category"):
    levels: list[str]
    blanks: list[str]


class CellsEncoder(Encoder, tag="cells"):
    holds: str


class Schema(Record):
    encoders: list[NumberEncoder | OrdinalEncoder | DateEncoder | VectorEncoder | CategoryEncoder | CellsEncoder]
    offset: str | None
    exposure: str | None


class Profile(Record):
    rows: int
    missing_shares: ArrayName
    minimum: ArrayName
    maximum: ArrayName
    quantiles: ArrayName
    sampled_rows: int
    level_shares: list[ArrayName]


class Generated(Record):
    split: str
    tokens: list[Any]
    as_lists: bool


class Target(Record):
    name: str
    task: str
    classes: list[Any] | None
    positive: int | None
    decimal: str | None
    generated: Generated | None
    constant: list[float]


class NumberStep(Record, tag_field="shape"):
    names: list[str]
    columns: list[str]
    sources: ArrayName
    means: ArrayName
    centres: ArrayName


class Values(NumberStep, tag="value"):
    pass


class MostlyZeros(NumberStep, tag="mostly_zeros"):
    pass


class Missing(NumberStep, tag="missing"):
    pass


class Cycles(NumberStep, tag="cycle"):
    periods: ArrayName
    phases: ArrayName


class WithGaps(NumberStep, tag="with_gaps"):
    pass


class Calendar(NumberStep, tag="calendar"):
    periods: list[str]


class CategoryTerms(Record):
    name: str
    source: int
    levels: list[str]
    shares: ArrayName
    reference: int
    lookup: ArrayName


class TextTerms(Record):
    name: str
    weighting: str
    words: list[str]
    runs: list[ArrayName]
    grams: list[str]
    kept: ArrayName
    idf: ArrayName
    means: ArrayName


class TokenIds(Record, tag="tokens", tag_field="form"):
    name: str
    split: str
    tokens: list[str]
    longest: int


class StepNumbers(Record, tag="steps", tag_field="form"):
    name: str
    means: ArrayName
    spreads: ArrayName


class Pixels(Record):
    name: str
    shape: tuple[int, int, int]
    list_scale: float
    kernels: list[list[list[float]]]
    means: ArrayName
    spreads: ArrayName


class Preparation(Record):
    columns: list[str]
    steps: list[Values | MostlyZeros | Missing | Cycles | WithGaps | Calendar]
    factors: Values | None
    categories: list[CategoryTerms]
    texts: list[TextTerms]
    sequences: list[TokenIds | StepNumbers]
    images: list[Pixels]


class Factor(Record):
    parts: list[str]
    categories: list[int]
    sizes: list[int]
    numbers: list[int]


class Rule(Record):
    name: str
    levels: list[tuple[int, int, int, float]]
    numbers: list[tuple[int, float]]
    words: list[tuple[int, int]]


class Terms(Record):
    centres: ArrayName
    products: list[list[int]]
    rules: list[Rule]
    factors: list[Factor]
    texts: list[int]


class LinearMap(Record):
    terms: Terms
    coefficients: ArrayName


class Response(Record):
    family: str | None
    link: str
    shape: float | None
    event: int | None
    reference: bool


class Figures(Record):
    deviance: float
    null_deviance: float | None
    aic: float | None
    dispersion: float | None
    df_residual: int | None
    t_tests: bool


class Predictor(Record, tag_field="form"):
    pass


class Convex(Predictor, tag="convex"):
    linear: LinearMap
    response: Response
    shown: ArrayName
    aliased: ArrayName
    figures: Figures
    history: list[float]
    errors: ArrayName | None
    spread: ArrayName | None
    allowed: ArrayName | None
    fields: dict[str, ArrayName]
    extras: dict[str, Any]


class NaiveBayes(Predictor, tag="naive_bayes"):
    variant: str
    flags: ArrayName
    linear: LinearMap
    quadratic: LinearMap | None
    priors: list[float]
    fields: dict[str, ArrayName]


class Discriminant(Predictor, tag="discriminant"):
    linear: LinearMap
    shown: ArrayName
    means: ArrayName
    priors: list[float]
    whitening: LinearMap | None


class Architecture(Record, tag_field="kind"):
    dropout: float


class Mlp(Architecture, tag="mlp"):
    hidden: list[int]
    activation: str
    residual: bool
    members: int


class Cnn(Architecture, tag="cnn"):
    architecture: str
    augment: bool | str


class Rnn(Architecture, tag="rnn"):
    cell: str
    hidden: int
    embedding: int
    layers: int
    bidirectional: bool


class Translator(Architecture, tag="seq2seq"):
    architecture: str
    hidden: int
    layers: int
    heads: int


class SequenceShape(Record):
    vocabulary: int
    width: int


class Shapes(Record):
    numbers: int
    bins: int
    levels: list[int]
    bags: list[int]
    sequences: list[SequenceShape]
    images: list[tuple[int, int, int]]
    outputs: int


class Epoch(Record):
    epoch: int
    train_loss: float
    validation_loss: float | None
    seconds: float


class Network(Predictor):
    architecture: Mlp | Cnn | Rnn | Translator
    shapes: Shapes
    spreads: ArrayName
    weights: dict[str, ArrayName]
    history: list[Epoch]
    best_epoch: int


class Supervised(Network, tag="network"):
    scale: tuple[float, float] | None
    response: Response | None


class Seq2seq(Network, tag="seq2seq"):
    generated: Generated
    stretch: float
    beam: int


class Binning(Record):
    edges: ArrayName
    edge_starts: ArrayName
    level_bins: ArrayName
    level_starts: ArrayName
    level_sources: ArrayName


class Nodes(Record):
    slots: ArrayName
    cuts: ArrayName
    lefts: ArrayName
    values: ArrayName
    covers: ArrayName
    sizes: ArrayName
    outputs: ArrayName


class Forest(Predictor, tag="forest"):
    response: Response
    binning: Binning
    nodes: Nodes
    outputs_count: int
    history: list[float]


class Layers(Record):
    ramp_sources: ArrayName
    ramp_middles: ArrayName
    ramp_slopes: ArrayName
    wave_sources: ArrayName
    frequencies: ArrayName
    phases: ArrayName
    level_rows: ArrayName
    level_starts: ArrayName
    embeddings: ArrayName
    from_fixed: ArrayName
    from_learned: ArrayName
    matrices: list[ArrayName]
    biases: list[ArrayName]


class BaggedNetwork(Predictor, tag="bagged_network"):
    response: Response
    spreads: ArrayName
    layers: Layers
    unit: float


AnyPredictor = Convex | NaiveBayes | Discriminant | Supervised | Seq2seq | Forest | BaggedNetwork


class Plots(Record):
    held_out: bool
    rows: int
    constant: dict[str, Any] | None
    roc: list[list[float]]
    calibration: list[dict[str, Any]]
    residuals: list[list[float]]


class Member(Record):
    kind: str
    weight: float
    preparation: Preparation
    predictor: AnyPredictor


class Blend(Record):
    response: Response
    intercept: ArrayName
    floor: float | None


class NoiseStep(Record):
    source: int
    edges: ArrayName | None
    factors: ArrayName


class Noise(Record):
    steps: list[NoiseStep]
    edges: ArrayName
    knots: ArrayName
    errors: list[ArrayName]
    bounds: tuple[float | None, float | None]


class Influence(Record):
    importance: list[dict[str, Any]]
    effects: list[dict[str, Any]]


class Cutoff(Record):
    index: int
    value: float


class Costs(Record):
    false_positive: float
    false_negative: float


class Model(Record):
    schema: Schema
    profile: Profile | None
    target: Target
    weight: str | None
    ignored: list[str]
    members: list[Member]
    plots: Plots | None
    blend: Blend | None
    noise: Noise | None
    influence: Influence | None
    cutoff: Cutoff | None
    costs: Costs | None


class Input(Record):
    name: str
    type: str
    optional: bool
    role: str


class FitReport(Record):
    solver: str
    device: str
    seconds: float
    rows: int
    held_out_rows: int
    measured_rows: int | None
    iterations: int
    converged: bool
    objective: float | None
    gradient_norm: float | None
    duality_gap: float | None
    resumed: bool


class MetricSets(Record):
    train: dict[str, Any]
    validation: dict[str, Any] | None
    validation_source: str | None


class Version(Record):
    name: str
    version: int
    created: str
    description: str | None
    tags: dict[str, str]
    task: str
    target: str
    classes: list[Any] | None
    positive: Any
    inputs: list[Input]
    estimator: dict[str, Any]
    fit: FitReport
    metrics: MetricSets
    warnings: list[dict[str, str]]
    leaderboard: list[dict[str, Any]] | None
    members: list[dict[str, Any]] | None
    threshold: dict[str, Any] | None
    promotion: dict[str, Any] | None
    request: dict[str, Any] | None
    data: dict[str, Any] | None
