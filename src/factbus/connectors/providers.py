"""One name for each provider, however a library spells it. The names are those of the price table."""

import re
from functools import lru_cache

UNKNOWN = "unknown"

_SPELLINGS = {
    "anthropic": (),
    "aws": ("bedrock", "amazon", "amazon-bedrock", "amazon_bedrock", "aws_bedrock", "bedrock_converse"),
    "azure": ("az", "azure-openai", "azure_openai", "azure_ai", "azure_text"),
    "cerebras": (),
    "cohere": ("cohere_chat",),
    "deepseek": (),
    "fireworks": ("fireworks_ai",),
    "google": (
        *("gcp", "gemini", "google-gla", "google_genai"),
        *("vertex", "vertexai", "vertex_ai", "vertex_ai_beta", "google-vertex", "google_vertexai"),
    ),
    "groq": (),
    "mistral": ("mistral_ai", "mistralai"),
    "moonshotai": ("moonshot", "moonshot_ai"),
    "ollama": ("ollama_chat",),
    "openai": ("text-completion-openai",),
    "openrouter": (),
    "perplexity": (),
    "together": ("togetherai", "together_ai", "together-ai"),
    "x-ai": ("xai", "x_ai"),
}
_NAMES = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}
# Frameworks and gateways that give their own name, and leave the model's to say who serves it.
_INTERMEDIARIES = re.compile(
    r"(?:autogen|crewai|gateway|gcp\.vertex\.agent|langchain|langgraph|litellm|litellm_proxy|llama_?index"
    r"|microsoft\.agent_framework|pydantic[-_]ai|semantic[-_]kernel|spring_ai|strands-agents)(?:\..*)?"
)
_BEDROCK_MODEL = re.compile(
    r"arn:aws|(?:[a-z-]+\.)?(?:ai21|amazon|anthropic|cohere|deepseek|meta|mistral|openai|qwen)\."
)
# As in `deepseek-r1:7b`: a model that its user runs, and that its maker does not bill.
_LOCAL_MODEL = re.compile(r"(?!ft:)[^:]+:")


@lru_cache(maxsize=256)
def provider_name(reported: str) -> str:
    """Libraries add the API after a dot, as in `openai.responses` or `gcp.gemini`. Other names stay as they are."""
    name = reported.lower()
    return UNKNOWN if _INTERMEDIARIES.fullmatch(name) else _NAMES.get(name.partition(".")[0], name)


@lru_cache(maxsize=1024)
def provider_of_model(model: str) -> str:
    """Who serves a model, for a source that does not say: as its prefix or its form shows, or else its maker."""
    from genai_prices.data import providers  # loading the table takes longer than most commands do

    model = model.lower()
    if "/" in model and (named := _NAMES.get(model.partition("/")[0])):
        return named
    if _BEDROCK_MODEL.match(model):
        return "aws"
    if _LOCAL_MODEL.match(model):
        return UNKNOWN
    name = model.rpartition("models/")[2]
    return next((it.id for it in providers if it.model_match and it.model_match.is_match(name)), UNKNOWN)
