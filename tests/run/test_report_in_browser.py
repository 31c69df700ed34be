"""Chromium shows the report in frames, wide and narrow, light and dark, and a script around them measures it."""

import html
import json
import os
import re
import subprocess

from tests.support.reports import HOSTILE, report, run_hostile_project
from tests.support.servers import require_program

OFFLINE = ("gpu", "quic", "background-networking", "component-update", "sync")
VIEWS = [(1280, "light"), (320, "dark")]
MEASURING = """
function measure(view) {
  const page = view.document, all = selector => [...page.querySelectorAll(selector)];
  const brightness = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(part => ((part / 255 + .055) / 1.055) ** 2.4)
    .reduce((sum, part, at) => sum + part * [.2126, .7152, .0722][at], .05);
  const ground = element => {
    const colour = view.getComputedStyle(element).backgroundColor;
    return colour == "rgba(0, 0, 0, 0)" ? ground(element.parentElement) : brightness(colour);
  };
  const contrast = element => Math.abs(Math.log(brightness(view.getComputedStyle(element).color) / ground(element)));
  const hasText = element => [...element.childNodes].some(node => node.nodeType == 3);
  const link = page.querySelector(".graph a");
  link.focus();
  const isFocused = page.activeElement == link;
  link.click();
  const opened = all(".story[open] > summary b").map(name => name.textContent);
  all("details").forEach(part => part.open = true);
  const boxes = all(".graph a").map(step => step.getBoundingClientRect());
  const meet = (a, b) => a != b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return {
    isFocused, opened,
    isDark: ground(page.body) < .5,
    isLegible: all("body *").filter(hasText).every(element => contrast(element) > Math.log(4.5)),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    overlaps: boxes.filter(one => boxes.some(other => meet(one, other))).length,
    bars: all(".track span").filter(bar => bar.offsetWidth && bar.offsetHeight).length,
    deadLinks: all("a[href]").filter(a => !page.getElementById(a.getAttribute("href").slice(1))).length,
    unreachable: all("body *").filter(
      part => view.getComputedStyle(part).overflow == "auto" && !(part.tabIndex == 0 && part.ariaLabel)).length,
    unnamed: all("svg, [role=img]").filter(picture => !picture.ariaLabel && !picture.ariaHidden).length,
    foreign: all("script, img, iframe, [src], [onerror]").length,
    requests: view.performance.getEntriesByType("resource").length,
  };
}
onload = () => document.body.textContent = JSON.stringify([...Array(length).keys()].map(at => measure(frames[at])));
"""


def test_the_page_works_wide_and_narrow(work, sqlite, tmp_path):
    chromium = require_program("chromium", "chromium", "chromium-browser", "google-chrome")
    run_hostile_project(work)
    # A script may not look into a frame that shows another file.
    page = html.escape(report(work).source.replace("<head>", '<head><base href="about:srcdoc">'))
    frames = (f'<iframe srcdoc="{page}" style="width:{w}px;color-scheme:{scheme}"></iframe>' for w, scheme in VIEWS)
    around = work.write("around.html", f"<!DOCTYPE html><script>{MEASURING}</script><body>{''.join(frames)}")
    flags = ["--headless", "--no-first-run", *(f"--disable-{what}" for what in OFFLINE)]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"
    shown = subprocess.run([chromium, *flags, around.as_uri()], capture_output=True, text=True, check=True)
    views = json.loads(html.unescape(re.search(r"<body>(.*)</body>", shown.stdout, re.DOTALL)[1]))
    none = ("overflow", "overlaps", "deadLinks", "unreachable", "unnamed", "foreign", "requests")
    expected = {"isFocused": True, "opened": [HOSTILE], "isLegible": True, "bars": 4, **dict.fromkeys(none, 0)}
    assert views == [{**expected, "isDark": scheme == "dark"} for _, scheme in VIEWS]
