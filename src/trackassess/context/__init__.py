"""How hard a scene is: mobility and density, by the context metrics paper."""
