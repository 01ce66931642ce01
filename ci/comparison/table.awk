# Prints the medians as Markdown: one table for the rows of one size, and one for each sweep.
function number(value) {
    return sprintf(value >= 99.95 ? "%.0f" : value >= 9.995 ? "%.1f" : "%.2f", value)
}

function ratio(ours, theirs) {
    return ours != "" && theirs > 0 ? sprintf("%.2f", ours / theirs) : ""
}

function heading(row, first, rule,    n) {
    for (n = 1; n <= contestant_count; n++) {
        shown[n] = row == "" || (row, contestants[n]) in ran
        if (shown[n]) { first = first " " contestants[n] " |"; rule = rule " ---: |" }
    }
    print first " ÷ best peer | ÷ alone | of the sum |"
    print rule " ---: | ---: | ---: |"
}

function line(first, row, size, figure,    n, name, value, best, ours, failures, share) {
    first = first " " unit[figure] " |"
    for (n = 1; n <= contestant_count; n++) {
        if (!shown[n]) continue
        name = contestants[n]
        value = median(row, size, name, figure)
        failures = (row, size, name, "failed") in runs ? runs[row, size, name, "failed"] : 0
        first = first " " (value == "" ? "" : number(value)) (failures ? " (" failures " failed)" : "") " |"
        if (value == "" || name == "manyrail" || name == "alone") continue
        if (best == "" || (figure in is_time ? value < best : value > best)) best = value
    }
    ours = median(row, size, "manyrail", figure)
    if (figure == "mbit" && ours != "" && sum_of(row)) share = sprintf("%.1f%%", 100 * ours / sum_of(row))
    print first, ratio(ours, best), "|", ratio(ours, median(row, size, "alone", figure)), "|", share, "|"
}

# Small messages are judged by their number or their delay, large ones by their bytes.
function lines(first, row, size) {
    if (work[row] == "mixed") line(first, row, size, "worst_ms")
    if (size + 0 >= 1024 || work[row] == "mixed") line(first, row, size, "mbit")
    else line(first, row, size, work[row] == "pingpong" ? "us" : "per_s")
}

END {
    unit["mbit"] = "Mbit/s"; unit["per_s"] = "messages/s"
    unit["us"] = "µs"; unit["worst_ms"] = "slowest trip, ms"
    is_time["us"]; is_time["worst_ms"]
    printf "%s", notes
    for (r = 1; r <= row_count; r++) {
        row = rows[r]
        if (size_count[row] > 1) continue
        if (!begun++) { print ""; heading("", "| rails | work | unit |", "| --- | --- | --- |") }
        lines("| " rails_label(row) " | " work[row] " " size_label(sizes[row, 1]) " |", row, sizes[row, 1])
    }
    for (r = 1; r <= row_count; r++) {
        row = rows[r]
        if (size_count[row] == 1) continue
        print "\n" work[row] " on " rails_label(row) ":\n"
        heading(row, "| size | unit |", "| ---: | --- |")
        for (s = 1; s <= size_count[row]; s++) lines("| " size_label(sizes[row, s]) " |", row, sizes[row, s])
    }
}
