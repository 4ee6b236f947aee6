"""Text models whose answers are numbers: embeddings, and the scores of rerankers. Spearman measures both."""

from bittrue.tasks.language.embedding import Embedding, Vector
from bittrue.tasks.language.relevance import Relevance, Score

__all__ = ["Embedding", "Relevance", "Score", "Vector"]
