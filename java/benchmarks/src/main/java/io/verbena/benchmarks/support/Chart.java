package io.verbena.benchmarks.support;

import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Collectors;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;

/**
 * A chart of round trips in nanoseconds by message size, on logarithmic axes. The first series is drawn boldest. A
 * dashed line shows the round trip of one cache line, unless that is NaN.
 */
public record Chart(String statistic, List<Integer> sizes, Map<String, double[]> series, double cacheLineNanos) {
    private static final int WIDTH = 780;
    private static final int HEIGHT = 430;
    private static final int LEFT = 70;
    private static final int RIGHT = 570;
    private static final int TOP = 64;
    private static final int BOTTOM = 376;
    private static final List<String> COLOURS =
            List.of("#7b2fbe", "#0072b2", "#009e73", "#e69f00", "#d55e00", "#666666");

    /** Draws the chart. */
    public String toSvg() {
        var svg = new StringBuilder(format(
                "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' "
                        + "font-size='13' fill='#222'>%n<rect width='100%%' height='100%%' fill='white'/>%n",
                WIDTH, HEIGHT));
        svg.append(text(LEFT, 26, "font-size='17' font-weight='bold'", "Round trip between two processes on one host"));
        svg.append(text(
                LEFT,
                46,
                "fill='#555'",
                statistic + "; lower is better. Verbena runs on its embedded device, through JNI."));
        for (int power = lowestPower(); power <= highestPower(); power++) {
            double y = y(Math.pow(10, power));
            svg.append(line(LEFT, y, RIGHT, y, "stroke='#e2e2e2'"))
                    .append(text(LEFT - 8, y + 4, "text-anchor='end'", time(power)));
        }
        for (int size : sizes) {
            svg.append(line(x(size), TOP, x(size), BOTTOM, "stroke='#f0f0f0'"))
                    .append(text(x(size), BOTTOM + 20, "text-anchor='middle'", bytes(size)));
        }
        svg.append(text((LEFT + RIGHT) / 2.0, BOTTOM + 42, "text-anchor='middle' fill='#555'", "message size"));
        String dashed = "stroke='#888' stroke-dasharray='5 4'";
        if (!Double.isNaN(cacheLineNanos)) {
            svg.append(line(LEFT, y(cacheLineNanos), RIGHT, y(cacheLineNanos), dashed))
                    .append(legend(series.size(), dashed, format("one cache line, %.0f ns", cacheLineNanos)));
        }

        List<String> names = List.copyOf(series.keySet());
        for (int index = names.size() - 1; index >= 0; index--) {
            String stroke = format("stroke='%s' stroke-width='%s'", COLOURS.get(index), index == 0 ? "3.5" : "1.8");
            double[] values = Objects.requireNonNull(series.get(names.get(index)));
            String points = IntStream.range(0, values.length)
                    .filter(at -> !Double.isNaN(values[at]))
                    .mapToObj(at -> format("%.1f,%.1f", x(sizes.get(at)), y(values[at])))
                    .collect(Collectors.joining(" "));
            svg.append(format("<polyline points='%s' fill='none' stroke-linejoin='round' %s/>%n", points, stroke))
                    .append(legend(index, stroke, names.get(index)));
        }
        return svg.append("</svg>\n").toString();
    }

    private static String legend(int row, String stroke, String label) {
        double y = TOP + 12 + 24.0 * row;
        return line(RIGHT + 22, y, RIGHT + 46, y, stroke) + text(RIGHT + 52, y + 4, "", label);
    }

    private DoubleStream values() {
        return DoubleStream.concat(
                        DoubleStream.of(cacheLineNanos),
                        series.values().stream().flatMapToDouble(Arrays::stream))
                .filter(Double::isFinite);
    }

    private int lowestPower() {
        return (int) Math.floor(Math.log10(values().min().orElseThrow()));
    }

    private int highestPower() {
        return (int) Math.ceil(Math.log10(values().max().orElseThrow()));
    }

    private double x(int size) {
        double least = sizes.get(0);
        return LEFT + (RIGHT - LEFT) * Math.log(size / least) / Math.log(sizes.get(sizes.size() - 1) / least);
    }

    private double y(double nanos) {
        return BOTTOM - (BOTTOM - TOP) * (Math.log10(nanos) - lowestPower()) / (highestPower() - lowestPower());
    }

    private static String time(int power) {
        return (int) Math.pow(10, power % 3)
                + List.of(" ns", " µs", " ms", " s").get(power / 3);
    }

    /** Formats a message size, such as "4 KiB". */
    public static String bytes(int size) {
        return size >= 1 << 20 ? (size >> 20) + " MiB" : size >= 1 << 10 ? (size >> 10) + " KiB" : size + " B";
    }

    private static String line(double fromX, double fromY, double toX, double toY, String style) {
        return format("<line x1='%.1f' y1='%.1f' x2='%.1f' y2='%.1f' %s/>%n", fromX, fromY, toX, toY, style);
    }

    private static String text(double x, double y, String style, String words) {
        return format("<text x='%.1f' y='%.1f' %s>%s</text>%n", x, y, style, words);
    }

    @SuppressWarnings("AnnotateFormatMethod")
    private static String format(String format, Object... values) {
        return String.format(Locale.ROOT, format, values);
    }
}
