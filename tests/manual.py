"""The pages of the manual, and the SQL in them."""

import re

from harness.installation import CHECKOUT

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted(CHECKOUT.glob("docs/*.md"))]


def sql_blocks(page):
    return re.findall(r"(?ms)^```sql\n(.*?)^```", page.read_text())
