# Draws the sweep named in `plotted` as SVG: throughput by size, a line for each contestant.
function x(size) { return LEFT + (RIGHT - LEFT) * log(size / smallest) / log(largest / smallest) }
function y(mbit) { return BOTTOM - (BOTTOM - TOP) * mbit / top }

function text(left, baseline, attributes, words) {
    gsub(/&/, "\\&amp;", words)
    gsub(/</, "\\&lt;", words)
    printf "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", left, baseline, attributes, words
}

function path(steps, attributes) { printf "<path d=\"%s\" fill=\"none\" %s/>\n", steps, attributes }

function axes(    step, mbit, s, size) {
    step = 10 ^ int(log(top / 4) / log(10))
    step *= top / step > 20 ? 5 : top / step > 8 ? 2 : 1
    for (mbit = 0; mbit <= top; mbit += step) {
        path(sprintf("M%d %.1fH%d", LEFT, y(mbit), RIGHT), "stroke=\"#e4e4e4\"")
        text(LEFT - 8, y(mbit) + 4, "text-anchor=\"end\"", mbit)
    }
    for (s = 1; s <= size_count[plotted]; s++) {
        size = sizes[plotted, s]
        path(sprintf("M%.1f %dv5", x(size), BOTTOM), "stroke=\"#888\"")
        text(x(size), BOTTOM + 20, "text-anchor=\"middle\"", size_label(size))
    }
    text((LEFT + RIGHT) / 2, BOTTOM + 42, "text-anchor=\"middle\"", "message size")
    text(LEFT - 8, TOP - 6, "text-anchor=\"end\"", "Mbit/s")
    if (!sum_of(plotted)) return
    path(sprintf("M%d %.1fH%d", LEFT, y(sum_of(plotted)), RIGHT), "stroke=\"#555\" stroke-dasharray=\"2 4\"")
    text(LEFT + 4, y(sum_of(plotted)) - 6, "fill=\"#555\"", "sum of the rails")
}

function curve(name, key_y,    pen, s, mbit, steps) {
    pen = "stroke=\"" colour[name] "\" stroke-linejoin=\"round\" stroke-width=\"" (name == "manyrail" ? 3.5 : 1.75) "\""
    if (name == "alone") pen = pen " stroke-dasharray=\"6 4\""
    for (s = 1; s <= size_count[plotted]; s++) {
        mbit = median(plotted, sizes[plotted, s], name, "mbit")
        if (mbit != "") steps = steps sprintf("%s%.1f %.1f", steps ? "L" : "M", x(sizes[plotted, s]), y(mbit))
    }
    path(steps, pen)
    path(sprintf("M%d %dh26", RIGHT + 24, key_y), pen)
    text(RIGHT + 58, key_y + 4, "", label[name])
}

END {
    LEFT = 70; RIGHT = 640; TOP = 60; BOTTOM = 380
    colour["manyrail"] = "#0072b2"; label["manyrail"] = "manyrail"
    colour["alone"] = "#0072b2";    label["alone"] = "manyrail, best rail alone"
    colour["ompi-tcp"] = "#e69f00"; label["ompi-tcp"] = "Open MPI, TCP striping"
    colour["ucx"] = "#d55e00";      label["ucx"] = "UCX, multi-rail TCP"
    colour["mptcp"] = "#009e73";    label["mptcp"] = "Multipath TCP"
    colour["ofi-tcp"] = "#cc79a7";  label["ofi-tcp"] = "libfabric tcp, one rail"
    smallest = sizes[plotted, 1]; largest = sizes[plotted, size_count[plotted]]
    top = sum_of(plotted)
    for (c = 1; c <= contestant_count; c++)
        for (s = 1; s <= size_count[plotted]; s++)
            if ((mbit = median(plotted, sizes[plotted, s], contestants[c], "mbit") + 0) > top) top = mbit
    top *= 1.08

    print "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 880 440\" font-family=\"sans-serif\" font-size=\"13\">"
    print "<rect width=\"880\" height=\"440\" fill=\"#fff\"/>"
    text(LEFT, 28, "font-size=\"16\" font-weight=\"bold\"", "Streaming through MPI on rails of " rails_label(plotted))
    axes()
    for (c = 1; c <= contestant_count; c++)
        if ((plotted, contestants[c]) in ran) curve(contestants[c], TOP + 24 * ++drawn)
    print "</svg>"
}
