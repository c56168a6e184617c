"""English words for how things look, which an edge map cannot show."""

# ruff: noqa: SIM905  (one word per line would be unreadable)

COLOURS = """
    aqua auburn azure beige black blond blonde blue bronze brown burgundy colorful colourful crimson
    cyan golden gray green grey indigo khaki lilac magenta maroon mauve multi-colored multi-coloured
    multicolored multicoloured navy ochre off-white pastel pink purple red scarlet sepia silver
    silvery tan taupe teal turquoise violet white yellow blackish bluish brownish grayish greenish
    greyish pinkish purplish reddish whitish yellowish
""".split()

MATERIALS = """
    acrylic aluminium aluminum asphalt brass cardboard cement ceramic chrome concrete copper
    corduroy cotton denim granite leather linen marble metal metallic nylon plastic plywood
    porcelain rubber satin silk steel suede velvet vinyl wicker wooden wool woolen woollen
""".split()

TEXTURES = """
    bumpy checked checkered chequered coarse dotted fluffy furry fuzzy glossy grainy knitted matte
    mottled patterned plaid polished rough rusted rusty shiny silky smooth speckled spotted striped
    textured woven
""".split()

PHRASES = [
    "baby blue",
    "cast iron",
    "forest green",
    "hot pink",
    "polka dot",
    "royal blue",
    "sky blue",
    "stainless steel",
    "wrought iron",
]

# These are things too, so they count only before another content word: "a glass table", but not
# "a glass of water".
ALSO_NOUNS = """
    amber bamboo brick canvas cream fabric fur glass gold iron ivory lace lavender lime olive orange
    paper peach stone straw wood
""".split()

SHADES = "bright brightly dark deep dull light neon pale vibrant vivid".split()
"""Removed with the term that follows them."""

FUNCTION_WORDS = """
    a an and are as at be been but by for from has have he her his in into is it its near of on or
    over she that the their there these they this those to under was were which while who with
""".split()
