from diffnat_jax.cli import main

main()
