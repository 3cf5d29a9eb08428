"""Every key of one run, with its default, bounds and help."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from afed_lightning.config.data import DataConfig, Kind, PartitionConfig
from afed_lightning.config.method import MethodConfig
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.config.section import Section, setting
from afed_lightning.config.serve import ServeConfig
from afed_lightning.errors import InputError


@dataclass(kw_only=True)
class ModelConfig(Section):
    prefix: ClassVar[str] = "model."

    latent: int = setting(64, "Width of the extractor's output z.", at_least=1, at_most=4096)
    hidden: list[int] = setting(
        [], "Widths of further layers before z, for tables and frozen backbones.", at_least=1, at_most=4096
    )
    head: int = setting(32, "Hidden width of the label and attribute heads.", at_least=1, at_most=4096)
    projection: int | None = setting(
        None, "Width of a projection layer before the label's output, as in MOON.", at_least=1, at_most=4096
    )
    network: Literal["afed", "moon"] = setting("afed", "Which paper's convolutional network reads images.")
    channels: int = setting(16, "Channels of the first convolution in `afed`'s network.", at_least=1, at_most=256)
    backbone: str | None = setting(None, "A pretrained model for images: its Hugging Face name, or its folder.")
    freeze: bool = setting(True, "Run the backbone once for each image and train on that; `false` fine-tunes it.")
    increasing: list[str] = setting([], "Columns along which a scorecard's score and margin never fall.")
    decreasing: list[str] = setting([], "Columns along which they never rise.")
    pairs: int = setting(20, "The most pairs of columns in a scorecard; 0 for none.", at_least=0, at_most=100)
    base: str | None = setting(None, "A column with an existing model's scores, which a scorecard only corrects.")
    personal: list[Literal["extractor", "label_head", "batchnorm"]] = setting(
        [], "Parts of the network that each site keeps to itself."
    )

    def defaults(self) -> dict[str, Any]:
        """What a backbone needs of other keys. They are stronger than a method's defaults, and weaker than yours."""
        # Pretrained weights do not survive the rate at which new ones learn.
        tuning = {"train.lr": 5e-5, "train.rounds": 20, "train.batch_size": 16}
        return {"data.size": 112} | ({} if self.freeze else tuning) if self.backbone else {}


@dataclass(kw_only=True)
class TrainConfig(Section):
    prefix: ClassVar[str] = "train."

    rounds: int = setting(100, "Rounds of federation (E in Algorithm 1).", at_least=1)
    local_steps: int | None = setting(3, "Steps a client takes in a round (T₁).", at_least=1)
    local_epochs: int | None = setting(None, "Passes over its rows instead of steps.", at_least=1)
    batch_size: int | None = setting(512, "Rows in a step; null is the whole site.", at_least=1)
    optimizer: Literal["adam", "sgd", "momentum"] = setting(
        "adam", "The clients' optimizer for the classifier; `momentum` is SGD with 0.9 of it."
    )
    lr: float = setting(0.005, "The clients' learning rate (β).", above=0)
    schedule: Literal["cosine", "constant"] = setting("cosine", "How learning rates change over the rounds.")
    sparsity: float | None = setting(
        0.0,
        "An L1 penalty on the first layer, over √(training rows); null is 0.012, and more for few rows.",
        at_least=0,
    )
    weight_decay: float = setting(0.0, "The weight decay of the clients' optimizer for the classifier.", at_least=0)
    gradient_clip_val: float | None = setting(None, "The largest norm of a client's gradient in a step.", above=0)
    patience: int | None = setting(
        None, "Stop after this many rounds with no gain on validation rows, and keep the best round.", at_least=1
    )
    participation: float = setting(1.0, "The share of clients that train in a round.", above=0, at_most=1)
    dropout: float = setting(0.0, "The chance that a sampled client drops out of a round.", at_least=0, below=1)
    class_weight: Literal["balanced"] | float = setting(
        1.0, "What a positive row weighs against a negative one, or `balanced` for any number of classes.", above=0
    )
    augment: bool = setting(False, "Shift each training image by up to an eighth, and mirror half of them.")
    stack: bool | None = setting(None, "Vectorise clients with `vmap`; null does so where it is faster.")
    threads: int | None = setting(
        None, "Threads a process; null is one for tables, all cores for images.", at_least=1, at_most=1024
    )
    checkpoint_seconds: float = setting(5.0, "Least time between checkpoints; 0 is every round.", at_least=0)


@dataclass(kw_only=True)
class ServerConfig(Section):
    prefix: ClassVar[str] = "server."

    optimizer: Literal["average", "adam"] = setting(
        "average", "Take the clients' average, or an AdamW step towards it."
    )
    lr: float = setting(0.01, "The server's learning rate under `adam`.", above=0)
    weight_decay: float | None = setting(
        0.0, "Its weight decay; null is 0.1, and more for under 25,000 training rows.", at_least=0
    )


@dataclass(kw_only=True)
class DecisionConfig(Section):
    prefix: ClassVar[str] = "decision."

    threshold: float = setting(0.5, "Select the rows whose score is above this.", above=0, below=1)
    share: float | None = setting(
        None, "Select this share of the rows, or under data.weight of their weight.", above=0, below=1
    )


@dataclass(kw_only=True)
class FabricConfig(Section):
    prefix: ClassVar[str] = "fabric."

    accelerator: Literal["auto", "cpu", "cuda", "gpu"] = setting("auto", "`auto` is CUDA if present, else the CPU.")
    devices: int = setting(
        1, "Processes on this host, one a device; `auto` is one for each GPU.", at_least=1, at_most=256
    )
    num_nodes: int = setting(1, "Hosts that take part.", at_least=1)
    strategy: str = setting("auto", "`auto`, `ddp` or `ddp_spawn`: how the processes start.")
    precision: str = setting("32-true", "`32-true`, `64-true` or `bf16-mixed`.")
    timeout: float = setting(300.0, "Seconds to wait for a silent process before giving up.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.precision = {"32": "32-true", "64": "64-true", "bf16": "bf16-mixed"}.get(self.precision, self.precision)
        if self.strategy not in ("auto", "ddp", "ddp_spawn"):
            raise InputError(
                f"fabric.strategy must be auto, ddp or ddp_spawn, not {self.strategy!r}. Each process trains whole "
                "clients of its own, so a strategy that shards one model or splits one batch has nothing to do here."
            )
        if self.precision not in ("32-true", "64-true", "bf16-mixed"):
            raise InputError(
                f"fabric.precision must be 32-true, 64-true or bf16-mixed, not {self.precision!r}. Averaging needs "
                "full-width weights, and float16 needs a loss scale that clients cannot share."
            )


@dataclass(kw_only=True)
class WandbConfig(Section):
    prefix: ClassVar[str] = "wandb."

    mode: Literal["offline", "online", "disabled"] = setting("offline", "`offline` logs to the run folder only.")
    project: str = setting("afed", "The W&B project.")
    entity: str | None = setting(None, "The W&B team or user.")
    group: str | None = setting(None, "The W&B group; a sweep sets it to its own name.")
    tags: list[str] = setting([], "Further tags for the W&B run.")


@dataclass(kw_only=True)
class LatentsConfig(Section):
    prefix: ClassVar[str] = "latents."

    plot: Literal["pca", "umap"] | None = setting(None, "Plot real against generated z. It shows single rows.")
    rows: int = setting(1000, "The most rows to plot.", at_least=10, at_most=100_000)


@dataclass(kw_only=True)
class Config(Section):
    """One run. Keys that are left out take the method's defaults, and then the ones declared here."""

    seed: int = setting(0, "Fixes the splits, the first weights and every draw.", at_least=0, below=2**32)
    out: str | None = setting(None, "The run folder; by default a new one under `runs/`.")
    resume: str | None = setting(
        None, "A run folder to go on with. Of its other options, only --plugin must be repeated."
    )
    data: DataConfig = field(default_factory=DataConfig)
    partition: PartitionConfig = field(default_factory=PartitionConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    method: MethodConfig = field(default_factory=MethodConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    server: ServerConfig = field(default_factory=ServerConfig)
    decision: DecisionConfig = field(default_factory=DecisionConfig)
    privacy: PrivacyConfig = field(default_factory=PrivacyConfig)
    serve: ServeConfig = field(default_factory=ServeConfig)
    fabric: FabricConfig = field(default_factory=FabricConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    latents: LatentsConfig = field(default_factory=LatentsConfig)

    @property
    def trains_on(self) -> Kind:
        """Which of a method's tuned values serve this run."""
        return "features" if self.model.backbone and self.model.freeze else self.data.kind
