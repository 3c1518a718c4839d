// A classic script, so that the theme is set before the first paint.
{
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    document.documentElement.dataset.theme = localStorage.theme ?? (system.matches ? "dark" : "light");
    dispatchEvent(new Event("themechange"));
  };
  apply();
  system.addEventListener("change", apply);
  addEventListener("click", ({ target }) => {
    if (target.id !== "theme") return;
    localStorage.theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    apply();
  });
}
