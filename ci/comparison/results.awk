# Reads ci/compare's raw results, for table.awk and plot.awk. Each line has, between tabs: the row's
# name, rails, work, contestant, bytes, a figure's name and its value. A failed run has the figure
# "failed" at each size that it did not finish.
BEGIN { FS = "\t" }
/^#/ { notes = notes substr($0, 3) "\n"; next }
{
    if (!($1 in rails)) { rows[++row_count] = $1; rails[$1] = $2; work[$1] = $3 }
    if (!($4 in known)) { contestants[++contestant_count] = $4; known[$4] }
    if (!(($1, $5) in sized)) { sizes[$1, ++size_count[$1]] = $5; sized[$1, $5] }
    ran[$1, $4]
    key = $1 SUBSEP $5 SUBSEP $4 SUBSEP $6
    for (n = ++runs[key]; n > 1 && sorted[key, n - 1] > $7 + 0; n--) sorted[key, n] = sorted[key, n - 1]
    sorted[key, n] = $7 + 0
}

# Empty if no run gave the figure.
function median(row, size, contestant, figure,    key, n) {
    key = row SUBSEP size SUBSEP contestant SUBSEP figure
    if (!(key in runs)) return ""
    n = runs[key]
    return (sorted[key, int((n + 1) / 2)] + sorted[key, int(n / 2) + 1]) / 2
}

# The sum of the rails' rates in Mbit/s, or zero if any is unshaped.
function sum_of(row,    rates, n, sum) {
    for (n = split(rails[row], rates, " "); n > 0; n--) {
        if (rates[n] !~ /[gm]bit$/) return 0
        sum += rates[n] * (rates[n] ~ /gbit/ ? 1000 : 1)
    }
    return sum
}

function rails_label(row,    label) {
    label = rails[row]
    gsub(/ /, " + ", label)
    return label
}

function size_label(size) {
    if (size >= 1048576 && size % 1048576 == 0) return size / 1048576 " MiB"
    if (size >= 1024 && size % 1024 == 0) return size / 1024 " KiB"
    return size " B"
}
