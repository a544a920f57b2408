"""Edit facts in language models, and measure what that did to them."""
