"""The general facets: attributes in which everyday images differ, each with its words.

A run of `facets` stores a vector for each word, in this order. Changing the lists needs a migration of such runs,
and `python -m scripts.bundle_text_vectors`.
"""

_WORDS = {
    "object": """
        person, dog, cat, horse, cow, sheep, goat, pig, rabbit, mouse, squirrel, deer, fox, wolf, bear, lion, tiger,
        elephant, giraffe, zebra, monkey, camel, kangaroo, bird, duck, chicken, owl, parrot, penguin, fish, shark,
        whale, dolphin, turtle, frog, snake, lizard, crab, butterfly, bee, beetle, spider,
        flower, tree, leaf, houseplant, cactus, mushroom, rock, shell, mountain, cloud, planet, galaxy,
        apple, banana, citrus fruit, berry, grape, tomato, carrot, potato, salad, bread, sandwich, burger, pizza,
        pasta, rice dish, soup, steak, sushi, egg, cheese, cake, biscuit, ice cream, sweet, coffee, cocktail, beer,
        wine,
        car, truck, bus, van, tractor, motorcycle, bicycle, scooter, train, boat, ship, aeroplane, helicopter, rocket,
        house, skyscraper, church, castle, tower, bridge, tent, door, window, staircase, fence, statue, sign, flag,
        chair, sofa, table, desk, bed, wardrobe, shelf, lamp, mirror, rug, curtain, cushion, blanket, towel, clock,
        vase, candle, basket, box, sink, bathtub, toilet,
        cup, glass, bottle, jar, can, bowl, plate, pan, kettle, knife, fork, spoon, fridge, oven, washing machine, fan,
        phone, laptop, monitor, keyboard, camera, headphones, loudspeaker, game controller, cable, battery,
        circuit board,
        book, pen, envelope, map, coin, banknote, key, scissors, hammer, screwdriver, drill, brush, ladder, rope,
        wheel, engine,
        guitar, piano, violin, drum, trumpet, ball, racket, skateboard, surfboard, doll, teddy bear, toy, balloon,
        kite, umbrella,
        t-shirt, shirt, blouse, sweater, hoodie, jacket, coat, suit, dress, tunic, robe, skirt, jeans, trousers,
        shorts, leggings, swimsuit, bra, underpants, socks, gloves, hat, cap, helmet, scarf, tie, belt,
        trainers, formal shoes, boots, sandals, high heels, slippers, handbag, backpack, suitcase, wallet, watch,
        glasses, sunglasses, ring, necklace, bracelet, earrings, perfume, lipstick, nail polish, lotion, soap, pill
    """,
    "colour": "black, white, grey, red, orange, yellow, green, blue, purple, pink, brown, beige, gold, silver",
    "person": "man, woman, boy, girl, baby, old man, old woman, couple, group of people, crowd, animal, thing",
    "action": """
        standing, sitting, lying down, sleeping, walking, running, jumping, climbing, falling, swimming, flying,
        dancing, riding, driving, cycling, skating, skiing, surfing, rowing, swinging, sliding, playing, fighting,
        throwing, catching, kicking, carrying, pulling, digging, eating, drinking, cooking, cleaning, reading,
        writing, talking, singing, playing music, working, shopping, hugging, posing
    """,
    "place": """
        at the beach, in the water, underwater, in the snow, on the grass, in a forest, in the mountains,
        in a desert, on a farm, in a garden, in a playground, in the street, on a road, in a stadium, on a stage,
        in a shop, in a restaurant, in an office, in a classroom, in a factory, in a kitchen, in a bedroom,
        in a living room, in a bathroom, in a car, in the sky, in space, on a plain background
    """,
    "style": """
        colour photograph, black and white photo, sepia photo, blurred photo, negative image, painting, watercolour,
        pencil drawing, line drawing, cartoon, pixel art, 3D rendering, sculpture, origami, embroidery, graffiti,
        tattoo, logo, diagram, screenshot, X-ray, microscope image
    """,
    "material": """
        wood, metal, plastic, glass, ceramic, stone, brick, concrete, paper, leather, cotton, denim, wool, silk, fur,
        rubber, wicker
    """,
    "pattern": "plain, striped, checked, spotted, floral, printed, camouflage, geometric",
    "shape": "round, oval, square, rectangular, triangular, star-shaped, heart-shaped, cylindrical",
    "number": "one object, two objects, three objects, four objects, many objects",
    "view": "from the front, from the side, from behind, from above, from below, close up, from far away",
    "light": "in sunshine, under clouds, in the rain, in fog, at sunset, at night, in indoor light",
    "season": "spring, summer, autumn, winter",
    "expression": "happy, sad, angry, surprised, frightened, neutral",
    "condition": "new, old, broken, dirty, wet, burnt, rusty",
}

GENERAL_FACETS = {name: [word.strip() for word in words.split(",")] for name, words in _WORDS.items()}
