# shellcheck shell=bash
# For the Java package: a later JDK than Debian's, a database with a JDBC driver, and a store.
conda_env jdk openjdk=21
[ -f /usr/share/java/h2.jar ] || apt_install libh2-java
need redis-server redis-server
