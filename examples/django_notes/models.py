from django.db import models  # type: ignore[import-untyped]


class Note(models.Model):  # type: ignore[misc]
    text = models.TextField()

    def __str__(self) -> str:
        return str(self.text)[:60]
