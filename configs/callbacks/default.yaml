# Additional Lightning callbacks, by name. Add one as +callbacks.NAME={_target_:CLASS}.
{}
