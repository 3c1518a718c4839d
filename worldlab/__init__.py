"""Does a model hold a model of the world, or only patterns?"""
