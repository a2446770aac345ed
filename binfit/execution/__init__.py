"""Threads, memory limits and partition stores."""
