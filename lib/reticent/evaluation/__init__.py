"""How useful a model is: perplexity, accuracy, multiple choice, generation and short answers."""
