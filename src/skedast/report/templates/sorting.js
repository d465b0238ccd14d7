const collator = new Intl.Collator(undefined, { numeric: true });
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const isNumber = heading.classList.contains("number");
    const rows = Array.from(body.rows, (row) => {
      const cell = row.cells[heading.cellIndex];
      return { row, key: (isNumber ? cell.dataset.key : cell.textContent) ?? "" };
    });
    const compare = isNumber ? (a, b) => a - b : collator.compare;
    // Empty cells go last in both directions.
    rows.sort((a, b) => (a.key === "") - (b.key === "") || sign * compare(a.key, b.key));
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    body.replaceChildren();
    body.append(...rows.map(({ row }) => row));
  });
}
