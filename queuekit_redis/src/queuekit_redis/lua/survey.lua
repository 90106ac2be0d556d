-- Returns  {1 if the queue is paused, time to wait}

return {is_paused() and 1 or 0, time_to_wait()}
