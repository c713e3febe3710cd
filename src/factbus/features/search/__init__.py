"""Finding an effect, run, session, agent, approval, resource or event by its id or name."""
