"""Finds the topics of some text files, or with none, those of Python's language reference.

Usage: python examples/topics.py [FILE ...]
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics as language_reference

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from cukern import GpuNMF

N_TOPICS, N_WORDS, SHORTEST_PASSAGE = 8, 8, 25


def passages_of(texts: list[str]) -> list[str]:
    """Split at blank lines, and drop repeats and what is too short to have a topic."""
    passages = (" ".join(part.split()) for text in texts for part in text.split("\n\n"))
    return [each for each in dict.fromkeys(passages) if each.count(" ") >= SHORTEST_PASSAGE]


def main(files: list[str]) -> None:
    texts = [Path(file).read_text() for file in files] or list(language_reference.values())
    vectorizer = TfidfVectorizer(stop_words="english", min_df=3, token_pattern=r"\b[a-z]{3,}\b")
    model = GpuNMF(N_TOPICS, tol=1e-3, random_state=0)
    usage = make_pipeline(vectorizer, model).fit_transform(passages_of(texts))

    words, main_topics = vectorizer.get_feature_names_out(), usage.argmax(axis=1)
    for topic, weights in enumerate(model.components_):
        heaviest = " ".join(words[weights.argsort()[::-1][:N_WORDS]])
        print(f"{(main_topics == topic).sum():5} passages: {heaviest}")


if __name__ == "__main__":
    main(sys.argv[1:])
