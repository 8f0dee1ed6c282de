"""Every decision, for both storages. It knows no ORM and owns no thread."""
