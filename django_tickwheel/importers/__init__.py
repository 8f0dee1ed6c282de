"""Brings schedules over from other schedulers' tables, which are only ever read.

A reader turns each old schedule into an `Entry`; `plan` decides what becomes of it; `report` shows that.
"""
