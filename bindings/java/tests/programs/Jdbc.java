import io.tidegate.*;
import java.sql.DriverManager;
import java.util.ArrayList;
import java.util.concurrent.*;

@SuppressWarnings("try")
public class Jdbc extends Suite {
    static final String URL = "jdbc:h2:mem:test;DB_CLOSE_DELAY=-1";

    public void theDatabaseSeesTenSessionsOfTenThousandThreads() throws Exception {
        DriverManager.getConnection(URL).close();
        var gate = Gate.builder("database").limit(10).policy(Policy.BLOCK).build();
        var firstTen = new CountDownLatch(10);
        var counts = new ArrayList<Future<Integer>>();
        try (var threads = Executors.newVirtualThreadPerTaskExecutor()) {
            for (int i = 0; i < 10_000; i++) {
                counts.add(threads.submit(() -> {
                    try (var permit = gate.acquire(); var connection = DriverManager.getConnection(URL)) {
                        var query = "SELECT COUNT(*) FROM INFORMATION_SCHEMA.SESSIONS";
                        var rows = connection.createStatement().executeQuery(query);
                        rows.next();
                        firstTen.countDown();
                        firstTen.await();
                        Thread.yield();
                        return rows.getInt(1);
                    }
                }));
            }
        }
        same(10, counts.stream().mapToInt(Future::resultNow).max().orElseThrow());
    }
}
