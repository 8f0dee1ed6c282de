"""Django 6.1 shows these on our pages, most with our names in them, and its German catalog lacks them.

Naming them here puts them into ours.
"""

from django.utils.translation import gettext_lazy as _

UNTRANSLATED_BY_DJANGO = (
    _("Run"),
    _("- Select an option -"),
    _("Search %(name)s"),
    _("Pagination %(name)s"),
    _("Pagination %(name)s entries"),
    _(
        "Are you sure you want to delete the %(object_name)s “%(escaped_object)s”? "
        "All of the following related items will be deleted:"
    ),
    _(
        "Deleting the %(object_name)s “%(escaped_object)s” would require deleting "
        "the following protected related objects:"
    ),
    _(
        "Deleting the %(object_name)s “%(escaped_object)s” would result in deleting related objects, "
        "but your account doesn't have permission to delete the following types of objects:"
    ),
)
