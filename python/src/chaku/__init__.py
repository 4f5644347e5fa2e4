"""Language models on CPUs.

    llm = chaku.LanguageModel.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    print(chaku.Chat(llm).reply("Why is the sky blue?", max_tokens=12).text)

`Chat` holds a conversation, `LanguageModel` continues and embeds texts, `Session` gives logits and hidden states,
`Model.with_hook` steers them, and `Engine` serves many requests. `chaku.options` lists the keyword arguments.
"""

from chaku import options
from chaku._core import version as __version__
from chaku.chat import Chat
from chaku.chat_format import ChatFormat
from chaku.constraint import Constraint
from chaku.engine import Engine, EngineStats, PromptProgress, ResponseStream
from chaku.enums import CacheType, Format, Pooling, PromptEnd, Role, SchemaMode, StopReason, ToolChoice
from chaku.errors import (
    BadArgumentError,
    BadFileError,
    CancelledError,
    ContextFullError,
    Error,
    ErrorCode,
    PoolFullError,
    QueueFullError,
    SystemLimitError,
    UnsupportedError,
)
from chaku.generation import Drafter, Sampler, generate
from chaku.language_model import LanguageModel
from chaku.messages import Message, ToolCall
from chaku.model import Config, HiddenStates, Model, Runtime, Shape, embed, load
from chaku.results import (
    Completion,
    Generation,
    NewToken,
    Reply,
    ReplyEvent,
    Response,
    ScoredToken,
    TokenScore,
    Update,
    Usage,
)
from chaku.session import (
    Outputs,
    RestoredSession,
    Score,
    Session,
    advance_all,
    restore_session,
    save_session,
    score,
    score_continuations,
)
from chaku.stream import Stream
from chaku.tokenizer import Tokenizer

__all__ = [
    "BadArgumentError",
    "BadFileError",
    "CacheType",
    "CancelledError",
    "Chat",
    "ChatFormat",
    "Completion",
    "Config",
    "Constraint",
    "ContextFullError",
    "Drafter",
    "Engine",
    "EngineStats",
    "Error",
    "ErrorCode",
    "Format",
    "Generation",
    "HiddenStates",
    "LanguageModel",
    "Message",
    "Model",
    "NewToken",
    "Outputs",
    "PoolFullError",
    "Pooling",
    "PromptEnd",
    "PromptProgress",
    "QueueFullError",
    "Reply",
    "ReplyEvent",
    "Response",
    "ResponseStream",
    "RestoredSession",
    "Role",
    "Runtime",
    "Sampler",
    "SchemaMode",
    "Score",
    "ScoredToken",
    "Session",
    "Shape",
    "StopReason",
    "Stream",
    "SystemLimitError",
    "TokenScore",
    "Tokenizer",
    "ToolCall",
    "ToolChoice",
    "UnsupportedError",
    "Update",
    "Usage",
    "__version__",
    "advance_all",
    "embed",
    "generate",
    "load",
    "options",
    "restore_session",
    "save_session",
    "score",
    "score_continuations",
]
