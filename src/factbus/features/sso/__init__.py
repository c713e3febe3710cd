"""Single sign-on: signing in to the console and the command line through an OpenID Connect provider."""
