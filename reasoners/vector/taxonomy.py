"""Broader terms for the words of the general facets. An explanation uses one where no single word is certain."""

# By facet: each term's members, which are words of that facet or earlier terms. A member has one term at most.
_TERMS = {
    "object": """
        mammal: dog, cat, horse, cow, sheep, goat, pig, rabbit, mouse, squirrel, deer, fox, wolf, bear, lion, tiger,
            elephant, giraffe, zebra, monkey, camel, kangaroo;
        bird: bird, duck, chicken, owl, parrot, penguin;
        sea animal: fish, shark, whale, dolphin, crab;
        insect: butterfly, bee, beetle;
        animal: mammal, bird, sea animal, insect, turtle, frog, snake, lizard, spider;
        plant: flower, tree, leaf, houseplant, cactus;
        fruit: apple, banana, citrus fruit, berry, grape;
        vegetable: tomato, carrot, potato, salad;
        dessert: cake, biscuit, ice cream, sweet;
        food: fruit, vegetable, dessert, bread, sandwich, burger, pizza, pasta, rice dish, soup, steak, sushi, egg,
            cheese;
        drink: coffee, cocktail, beer, wine;
        aircraft: aeroplane, helicopter;
        vehicle: aircraft, car, truck, bus, van, tractor, motorcycle, bicycle, scooter, train, boat, ship, rocket;
        building: house, skyscraper, church, castle, tower;
        furniture: chair, sofa, table, desk, bed, wardrobe, shelf;
        home textile: rug, curtain, cushion, blanket, towel;
        tableware: cup, glass, bowl, plate, knife, fork, spoon;
        appliance: kettle, fridge, oven, washing machine, fan;
        device: phone, laptop, monitor, keyboard, camera, headphones, loudspeaker, game controller;
        tool: scissors, hammer, screwdriver, drill, brush;
        instrument: guitar, piano, violin, drum, trumpet;
        toy: toy, doll, teddy bear, balloon, kite;
        top: t-shirt, shirt, blouse, sweater, hoodie;
        outerwear: jacket, coat;
        long garment: dress, tunic, robe;
        legwear: jeans, trousers, shorts, leggings;
        underwear: bra, underpants;
        clothing: top, outerwear, long garment, legwear, underwear, suit, skirt, swimsuit;
        headwear: hat, cap, helmet;
        footwear: trainers, formal shoes, boots, sandals, high heels, slippers;
        bag: handbag, backpack, suitcase;
        eyewear: glasses, sunglasses;
        jewellery: ring, necklace, bracelet, earrings;
        cosmetics: perfume, lipstick, nail polish, lotion, soap
    """,
    "person": "man: man, old man; woman: woman, old woman; adult: man, woman; child: boy, girl, baby",
    "action": "lying down: lying down, sleeping; riding: riding, cycling",
    "place": "in the water: in the water, underwater; in the street: in the street, on a road",
    "style": """
        photo: colour photograph, black and white photo, sepia photo, blurred photo;
        painting: painting, watercolour;
        drawing: pencil drawing, line drawing
    """,
}


def list_terms(facet: str, words: list[str]) -> dict[str, set[str]]:
    """Return `words` and the broader terms of the general `facet`, each with those of `words` that it covers."""
    terms = {word: {word} for word in words}
    for entry in filter(None, _TERMS.get(facet, "").split(";")):
        term, members = entry.split(":")
        if covered := set().union(*(terms.get(member.strip(), ()) for member in members.split(","))):
            terms[term.strip()] = covered
    return terms
