"""The process that loads the application and runs its handlers. It never talks to the store."""
