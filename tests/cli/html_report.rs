//! The page, as a real browser lays it out, and the timeline for Perfetto.

use serde_json::{Value, json};

use crate::harness::{Lab, Output, TRACE, Target};

/// Measures the page from outside, as it has no script of its own.
const RULER: &str = r#"<iframe src="report.html" width="WIDTH" height="900" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const box = element => { const {left, top, right, bottom} = element.getBoundingClientRect(); return [left, top, right, bottom]; };
  document.body.textContent = 'MEASURED' + encodeURIComponent(JSON.stringify({
    verdict: page.querySelector('h1').innerText,
    text: page.body.innerText,
    lanes: all('.timeline li').map(it => [it.innerText, box(it)]),
    blamed: all('rect.blamed').map(it => [Number(it.parentNode.dataset.call), box(it)]),
    races: all('path.race').map(box),
    links: all('svg a').map(it => page.querySelector(it.getAttribute('href')).tagName),
    cells: all('.bytes tr:nth-child(2) td').map(it => [it.querySelector('mark').innerText, box(it)]),
    foreign: all('script, img, link, iframe').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })) + 'MEASURED';
"></iframe>"#;

fn measure(lab: &Lab, width: u32) -> Value {
    std::fs::write(lab.path("ruler.html"), RULER.replace("WIDTH", &width.to_string())).unwrap();
    let mut browser = lab.tool("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--allow-file-access-from-files",
        "--disable-background-networking",
        "--user-data-dir=profile",
        "--dump-dom",
    ]);
    // The browser refuses to start as root with its sandbox.
    browser
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .env("HOME", lab.path(""));
    let page = Output::of(browser.arg(lab.path("ruler.html"))).exits(0).stdout;
    let mut parts = page.split("MEASURED").nth(1).unwrap().split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    parts.for_each(|part| {
        bytes.extend(
            [u8::from_str_radix(&part[..2], 16).unwrap()].into_iter().chain(part[2..].bytes()),
        )
    });
    serde_json::from_slice(&bytes).unwrap()
}

/// Left, top, right and bottom.
fn sides(area: &Value) -> [f64; 4] {
    serde_json::from_value(area.clone()).unwrap()
}

#[test]
fn the_page_draws_a_race_between_its_calls() {
    let lab = Lab::with(Target::MAIN, "null_stream_race", &[]);
    lab.on_device(&["report", TRACE, "--stress"]).exits(1);
    let page = measure(&lab, 1200);
    assert_eq!(page["verdict"], "The replay differs, and the check finds errors");
    assert_eq!(
        [0, 1, 2].map(|nth| &page["lanes"][nth][0]),
        ["thread 1", "stream 1 (non-blocking)", "null stream"]
    );
    assert_eq!(
        [0, 1].map(|nth| &page["blamed"][nth][0]),
        ["Memcpy3D", "MemcpyAsync"].map(|it| lab.last_call_with(it))
    );
    let (copy, readback, race) =
        (sides(&page["blamed"][0][1]), sides(&page["blamed"][1][1]), sides(&page["races"][0]));
    for (bar, lane) in [(copy, 2), (readback, 1)] {
        let lane = sides(&page["lanes"][lane][1]);
        assert!(lane[1] < bar[1] && bar[3] < lane[3], "the bar is in its lane");
    }
    assert!((copy[0]..copy[2]).contains(&race[0]) && (readback[0]..readback[2]).contains(&race[2]));
    assert!((race[1] - readback[3]).abs() < 4.0 && (race[3] - copy[1]).abs() < 4.0);
    assert_eq!(page["links"], json!(["ARTICLE"]));

    assert_eq!([0, 1].map(|nth| &page["cells"][nth][0]), ["5c", "a5"]);
    let [recorded, replayed] = [0, 1].map(|nth| sides(&page["cells"][nth][1]));
    assert!(recorded[1] == replayed[1] && recorded[2] <= replayed[0], "they are side by side");
    assert_eq!([&page["overflow"], &measure(&lab, 380)["overflow"]], [0, 0]);
}

#[test]
fn text_from_a_trace_stays_text() {
    const MARKUP: &str = "</title></code><img src=x><script>alert(1)</script>\"&amp;";
    let lab = Lab::with(Target::MAIN, "bugs/misuse", &["kernels_overlap"]);
    lab.edit_header(|header| header.process.command = vec![MARKUP.into()]);
    lab.edit_calls(|name, call| {
        if name == "__hipRegisterFunction" {
            call.args[3] = hrr_format::Value::Bytes(MARKUP.into());
        }
    });
    lab.hrr(&["report", TRACE, "--no-replay"]).exits(0);
    let page = measure(&lab, 1200);
    assert_eq!(
        (&page["foreign"], page["text"].as_str().unwrap().matches(MARKUP).count()),
        (&json!(0), 3)
    );
    assert!(
        lab.hrr(&["export", TRACE, "--format=perfetto"])
            .exits(0)
            .json()
            .to_string()
            .contains("alert(1)")
    );
    lab.hrr(&["report", TRACE, "--no-replay"]).exits(2).says_only(&["report.html exists"]);
}

#[test]
fn the_timeline_has_lanes_in_order_and_an_arrow_for_a_race() {
    let lab = Lab::with(Target::MAIN, "null_stream_race", &[]);
    let events =
        lab.hrr(&["export", TRACE, "--format=perfetto"]).exits(0).json()["traceEvents"].take();
    let of =
        |phase: &'static str| events.as_array().unwrap().iter().filter(move |it| it["ph"] == phase);
    let number = |event: &Value, name: &str| event[name].as_f64().unwrap();
    let lanes: Vec<_> = of("M").filter(|it| it["name"] == "thread_name").collect();
    assert_eq!(
        lanes.iter().map(|it| &it["args"]["name"]).collect::<Vec<_>>(),
        ["thread 1", "stream 1 (non-blocking)", "null stream"]
    );
    for lane in lanes {
        let slices: Vec<_> = of("X").filter(|it| it["tid"] == lane["tid"]).collect();
        assert!(
            slices.len() > 1
                && slices.is_sorted_by(
                    |a, b| number(a, "ts") + number(a, "dur") <= number(b, "ts") + 0.002
                )
        );
    }
    for (phase, function) in [("s", "hipDrvMemcpy3D"), ("f", "hipMemcpyAsync")] {
        let end = of(phase).next().unwrap();
        let holds = |it: &&Value| {
            it["tid"] == end["tid"]
                && (0.0..number(it, "dur")).contains(&(number(end, "ts") - number(it, "ts")))
        };
        assert_eq!(of("X").find(holds).unwrap()["name"], function);
    }
}
