import io.tidegate.*;
import java.net.InetAddress;
import java.net.Socket;
import java.time.Duration;
import java.util.List;

/** Calls the counting server on a port from four threads, through a shared gate, until told to stop. */
@SuppressWarnings("try")
public class Caller {
    public static void main(String[] arguments) throws Exception {
        var builder = Gate.builder("shared").limit(4).policy(Policy.BLOCK);
        var gate = (arguments.length > 1 ? builder.redis(arguments[1]) : builder.hostWide()).build();
        var report = Gate.builder("threads").limit(4).build().fanOut(List.of(1, 2, 3, 4), thread -> {
            while (true) {
                try (var permit = gate.acquire();
                        var socket = new Socket(InetAddress.getByName("127.0.0.1"), Integer.parseInt(arguments[0]))) {
                    socket.getOutputStream().write('j');
                    if (socket.getInputStream().read() != '+') {
                        return thread;
                    }
                }
            }
        }, Duration.ofMinutes(3));
        Suite.same(List.of(), report.failed());
    }
}
