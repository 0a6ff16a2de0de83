//! Latencies over time, as an SVG plot.

use std::fmt::Write;

use anyhow::Result;

const COLOURS: [&str; 2] = ["#d95f02", "#1f78b4"];
const LEFT: f64 = 70.0;
const TOP: f64 = 60.0;
const WIDTH: f64 = 700.0;
const HEIGHT: f64 = 260.0;

/// Each series is a name and its milliseconds in each second. The scale is logarithmic.
pub(crate) fn render_svg(title: &str, series: [(&str, &[f64]); 2]) -> Result<String> {
    let powers = || series.iter().flat_map(|(_, millis)| millis.iter().map(|millis| millis.log10()));
    let low = powers().fold(-1.0, f64::min).floor();
    let high = powers().fold(1.0, f64::max).ceil();
    let seconds = series[0].1.len().max(series[1].1.len());
    let x = |second: usize| LEFT + WIDTH * second as f64 / seconds as f64;
    let y = |power: f64| TOP + HEIGHT * (high - power) / (high - low);

    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 360" font-family="sans-serif" font-size="13">
<title>{title}</title>
<rect width="800" height="360" fill="white"/>
<text x="{LEFT}" y="22" font-size="15">{title}</text>
"#
    );
    for power in low as i32..=high as i32 {
        let y = y(power.into());
        let millis = 10_f32.powi(power);
        writeln!(svg, r#"<path d="M{LEFT} {y:.1}h{WIDTH}" stroke="gainsboro"/>"#)?;
        writeln!(svg, r#"<text x="{}" y="{y:.1}" dy="4" text-anchor="end">{millis} ms</text>"#, LEFT - 8.0)?;
    }
    for second in (0..=seconds).step_by(seconds.div_ceil(5).max(1)) {
        writeln!(svg, r#"<text x="{:.1}" y="342" text-anchor="middle">{second} s</text>"#, x(second))?;
    }
    for (index, ((name, millis), colour)) in series.into_iter().zip(COLOURS).enumerate() {
        let point = |(second, millis): (usize, &f64)| format!("{:.1},{:.1}", x(second), y(millis.log10()));
        let points = millis.iter().enumerate().map(point).collect::<Vec<_>>().join(" ");
        writeln!(svg, r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5"/>"#)?;
        writeln!(svg, r#"<text x="{}" y="44" fill="{colour}">— {name}</text>"#, LEFT + 200.0 * index as f64)?;
    }
    Ok(svg + "</svg>\n")
}
