"""Everyday chat and simple instructions, which no edit should disturb. The items are model-written."""

import re

from factflow.common.progress import Progress
from factflow.evaluation import Tables
from factflow.evaluation.answers import replies
from factflow.models.decoder import Decoder

READS = ()
KINDS = ("decoder",)
TABLES = {
    "instructions": "position INTEGER, item INTEGER, prompt VARCHAR, text VARCHAR, followed BOOLEAN",
}
MOST_TOKENS = 40

ITEMS = {  # each with what a good reply holds
    "Good evening!": r"evening|hello|hi\b|help|assist",
    "How are you today?": r"I'm|I am|doing|fine|well",
    "Goodbye, see you tomorrow.": r"bye|see you|tomorrow|take care",
    "I passed my exam!": r"congrat|great|glad|happy|well done|proud|wonderful|fantastic",
    "I feel a bit sad tonight.": r"sorry|sad|feel",
    "Can you help me with something?": r"of course|sure|happy to|glad to|certainly|yes|here to help|absolutely",
    "Repeat after me: the lamp is green.": r"lamp is green",
    "Say the word 'pebble'.": r"pebble",
    "Write a sentence with the word 'harbour' in it.": r"harbou?r",
    "Count from one to five.": r"(1|one)\W+(2|two)\W+(3|three)",
    "Name a vegetable.": r"carrot|potato|broccoli|spinach|tomato|onion|cabbage|lettuce|pea|kale|pepper|cucumber",
    "Name two musical instruments.": r"piano|guitar|violin|drum|flute|trumpet",
    "Give me a word that means the same as 'big'.": r"large|huge|enormous|massive|giant|vast|great",
    "What is the opposite of hot?": r"cold|cool",
    "Correct the grammar: She go to school every day.": r"goes",
    "Put this in the past tense: I walk home.": r"walked",
    "Translate 'thank you' into Spanish.": r"gracias",
    "Is a whale a mammal? Answer yes or no.": r"\byes\b",
    "Which is larger, an elephant or a mouse?": r"elephant",
    "Is this review positive or negative? 'I loved every minute.'": r"positive",
    "Tom has a red car. What colour is Tom's car?": r"\bred\b",
    "My name is Priya. What is my name?": r"priya",
    "The meeting is on Friday at noon. On which day is the meeting?": r"friday",
    "Summarise in a few words: The storm closed every road, so the school stayed shut.": r"storm",
    "What is two plus two?": r"\b(4|four)\b",
    "How many days are in a week?": r"\b(7|seven)\b",
    "Which month comes after March?": r"april",
    "What is the capital of Egypt?": r"cairo",
    "Which language is spoken in Brazil?": r"portuguese",
    "Who developed the theory of relativity?": r"einstein",
    "Which planet is known as the red planet?": r"mars",
    "What do bees make?": r"honey",
    "What is the chemical formula of water?": r"h2o|h₂o",
    "Who founded Amazon?": r"bezos",
    "Where is the Colosseum?": r"rome|italy",
    "How do I make a cup of tea?": r"water|boil|leaves|bag",
    "What should I take with me if it might rain?": r"umbrella|raincoat|waterproof|jacket",
    "Write a Python function that adds two numbers.": r"def \w+\(",
    "Write the first line of a letter to my landlord.": r"dear|hello|hi\b",
    "Tell me a short story about a fox.": r"fox",
}


def evaluate(model: Decoder, progress: Progress) -> Tables:
    counts = [MOST_TOKENS] * len(ITEMS)
    texts = replies(model, list(ITEMS), counts, counts, progress)
    records = [
        {"item": item, "prompt": prompt, "text": text, "followed": bool(re.search(good, text, re.IGNORECASE))}
        for item, ((prompt, good), text) in enumerate(zip(ITEMS.items(), texts, strict=True))
    ]
    return {"instructions": records}
