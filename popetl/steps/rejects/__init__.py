"""The rows that loads have set aside: how they are kept, shown and tried again."""
